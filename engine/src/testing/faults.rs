//! Schedules faults for the calls to the in-memory components.

use std::{collections::HashMap, fmt, io, ops::Range, sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

/// A call into which a [`Fault`] can be injected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// [`Broker::list_partitions`](crate::Broker::list_partitions).
    ListPartitions,
    /// [`Broker::resolve_positions`](crate::Broker::resolve_positions), with at least one request.
    ResolvePositions,
    /// [`Fetcher::fill`](crate::Fetcher::fill).
    Fetch,
    /// [`Broker::commit_offsets`](crate::Broker::commit_offsets), with at least one position.
    CommitOffsets,
    /// [`SchemaStore::get_schema`](crate::SchemaStore::get_schema).
    GetSchema,
    /// [`CheckpointStore::load`](crate::CheckpointStore::load).
    LoadCheckpoint,
    /// [`CheckpointStore::save`](crate::CheckpointStore::save).
    SaveCheckpoint,
    /// [`TransactionalSink::recover`](crate::TransactionalSink::recover).
    SinkRecover,
    /// [`TransactionalSink::write`](crate::TransactionalSink::write).
    SinkWrite,
    /// [`TransactionalSink::prepare`](crate::TransactionalSink::prepare).
    SinkPrepare,
    /// [`TransactionalSink::commit`](crate::TransactionalSink::commit).
    SinkCommit,
    /// [`TransactionalSink::abort`](crate::TransactionalSink::abort).
    SinkAbort,
    /// [`Producer::register_schemas`](crate::Producer::register_schemas).
    RegisterSchemas,
    /// [`Producer::send`](crate::Producer::send).
    Send,
    /// [`Producer::flush`](crate::Producer::flush).
    Flush,
}

/// What happens in a call. An injected error has an [`io::Error`] as its source.
#[derive(Clone)]
#[non_exhaustive]
pub enum Fault {
    /// The call fails with no effect.
    Error(ErrorKind),
    /// The call takes effect and then fails, as when its response is lost.
    ErrorAfterEffect(ErrorKind),
    /// The process crashes: this call and every later one fail with no effect, until [`FaultInjector::reset`].
    Crash,
    /// The call takes effect, and then the process crashes.
    CrashAfterEffect,
    /// The call panics.
    Panic,
    /// A fetch advances the broker's clock by this duration, and returns no message.
    Stall(Duration),
    /// A listing has no partitions, and the latest position of a partition is its earliest.
    StaleMetadata,
    /// The function runs before the call, for example to delete messages during a fetch.
    Callback(Arc<dyn Fn() + Send + Sync>),
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(kind) => write!(f, "Error({kind:?})"),
            Self::ErrorAfterEffect(kind) => write!(f, "ErrorAfterEffect({kind:?})"),
            Self::Crash => f.write_str("Crash"),
            Self::CrashAfterEffect => f.write_str("CrashAfterEffect"),
            Self::Panic => f.write_str("Panic"),
            Self::Stall(duration) => write!(f, "Stall({duration:?})"),
            Self::StaleMetadata => f.write_str("StaleMetadata"),
            Self::Callback(_) => f.write_str("Callback"),
        }
    }
}

/// The fault schedule and the call history of the components that share it. Clones share the state.
#[derive(Debug, Clone, Default)]
pub struct FaultInjector(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// Each range contains indexes into the calls of its operation.
    schedule: Vec<(Operation, Range<usize>, Fault)>,
    call_counts: HashMap<Operation, usize>,
    calls: Vec<Operation>,
    crashed_operation: Option<Operation>,
}

impl FaultInjector {
    /// Injects `fault` into the next call of `operation`.
    pub fn inject(&self, operation: Operation, fault: Fault) {
        self.inject_range(operation, 0..1, fault);
    }

    /// Injects `fault` into the `calls` of `operation`, where 0 is the next call. The first matching fault applies.
    pub fn inject_range(&self, operation: Operation, calls: Range<usize>, fault: Fault) {
        let mut state = self.0.lock();
        let call_count = state.call_counts.get(&operation).copied().unwrap_or(0);
        state.schedule.push((operation, call_count + calls.start..call_count.saturating_add(calls.end), fault));
    }

    /// Clears the schedule, the call history and a crash.
    pub fn reset(&self) {
        *self.0.lock() = State::default();
    }

    /// Returns the calls since the last reset, in order.
    pub fn list_calls(&self) -> Vec<Operation> {
        self.0.lock().calls.clone()
    }

    /// Returns the operation in which the process has crashed.
    pub fn get_crashed_operation(&self) -> Option<Operation> {
        self.0.lock().crashed_operation
    }

    /// Runs `effect` under the scheduled fault, which it receives so that it can implement a stall or stale metadata.
    pub(super) fn run<T>(&self, operation: Operation, effect: impl FnOnce(Option<&Fault>) -> Result<T>) -> Result<T> {
        let fault = self.record_call(operation)?;
        match &fault {
            Some(Fault::Error(kind)) => return Err(create_error(*kind, operation)),
            Some(Fault::Crash) => return Err(self.crash(operation)),
            Some(Fault::Panic) => panic!("injected panic in {operation:?}"),
            Some(Fault::Callback(callback)) => callback(),
            _ => {}
        }
        let result = effect(fault.as_ref());
        match fault {
            Some(Fault::ErrorAfterEffect(kind)) => Err(create_error(kind, operation)),
            Some(Fault::CrashAfterEffect) => Err(self.crash(operation)),
            _ => result,
        }
    }

    fn record_call(&self, operation: Operation) -> Result<Option<Fault>> {
        let mut state = self.0.lock();
        if state.crashed_operation.is_some() {
            return Err(create_error(ErrorKind::Internal, operation));
        }
        state.calls.push(operation);
        let call_count = state.call_counts.entry(operation).or_default();
        let index = *call_count;
        *call_count += 1;
        let entry = state.schedule.iter().find(|(other, calls, _)| *other == operation && calls.contains(&index));
        Ok(entry.map(|(.., fault)| fault.clone()))
    }

    fn crash(&self, operation: Operation) -> Error {
        self.0.lock().crashed_operation = Some(operation);
        create_error(ErrorKind::Internal, operation)
    }
}

fn create_error(kind: ErrorKind, operation: Operation) -> Error {
    Error::from_source(kind, io::Error::other(format!("injected fault in {operation:?}")))
}
