//! Streams, and their micro-batches.
//!
//! A pending commit holds the checkpoint's lock, and Python's loop variables outlive their loops. A new stream on a
//! checkpoint therefore revokes the pending commits of the closed streams on that checkpoint.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use colstream::{
    Commit, ErrorKind, Partition, Sink, Source, Stop, StreamOptions, TopicSink,
    engine::{CheckpointAccess, Instance},
};
use colstream_files::open_checkpoint_store;
use parking_lot::{Mutex, ReentrantMutex};
use pyo3::{
    prelude::*,
    types::{PyCapsule, PyDict},
};
use pyo3_arrow::PySchema;

use crate::{
    OptionPairs, arrow,
    blocking::{create_signal_stop, is_interrupted, run_without_gil},
    error::{Failure, Result},
    process_local::ProcessLocal,
    source::{SourceHandle, configure_builder},
    writer::Writer,
};

enum CommitState {
    Pending(Box<Commit>),
    Committed,
    Revoked,
}

type CommitHandles = Vec<Weak<ProcessLocal<Mutex<CommitState>>>>;

/// The commit handles of closed streams, by checkpoint directory.
static CLOSED_STREAM_COMMITS: Mutex<Vec<(PathBuf, CommitHandles)>> = Mutex::new(Vec::new());

/// Revokes the pending commits of the closed streams on `checkpoint`, which releases their lock on it.
pub(crate) fn revoke_commits(checkpoint: &Path) {
    let Ok(checkpoint) = checkpoint.canonicalize() else { return };
    let closed: Vec<_> =
        CLOSED_STREAM_COMMITS.lock().extract_if(.., |(directory, _)| *directory == checkpoint).collect();
    for commit_state in closed.iter().flat_map(|(_, commit_handles)| commit_handles).filter_map(Weak::upgrade) {
        if let Ok(mut commit_state) = commit_state.get().map(Mutex::lock)
            && matches!(*commit_state, CommitState::Pending(_))
        {
            *commit_state = CommitState::Revoked;
        }
    }
}

struct OpenStream {
    stream: colstream::Stream,
    checkpoint: Option<PathBuf>,
    commit_handles: CommitHandles,
    /// A micro-batch that arrived together with Ctrl-C. The stream has advanced past it, so it must be returned next.
    undelivered: Option<colstream::MicroBatch>,
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let mut closed = CLOSED_STREAM_COMMITS.lock();
        closed.retain(|(_, commit_handles)| commit_handles.iter().any(|commit_state| commit_state.strong_count() > 0));
        if let Some(directory) = self.checkpoint.take() {
            closed.push((directory, std::mem::take(&mut self.commit_handles)));
        }
    }
}

/// An iterator of micro-batches that blocks until each is available. It locks its checkpoint until it is closed or finished.
#[pyclass(frozen, subclass, module = "colstream._native")]
pub(crate) struct Stream {
    /// Reentrant, because a signal handler may call `close` on the thread that is waiting.
    state: ProcessLocal<ReentrantMutex<RefCell<Option<OpenStream>>>>,
    /// Interrupts the thread that is waiting, once `is_closed` is set.
    stop: Stop,
    is_closed: AtomicBool,
    /// Its writes are committed with the micro-batches.
    #[pyo3(get, name = "_writer")]
    writer: Option<Py<Writer>>,
}

impl Stream {
    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    fn next(&self, py: Python<'_>, timeout: Duration) -> Result<Option<MicroBatch>> {
        run_without_gil(py, || {
            let guard = self.state.get()?.try_lock();
            let Some(mut state) = guard.as_ref().and_then(|state| state.try_borrow_mut().ok()) else {
                return if self.is_closed() { Ok(None) } else { Err(create_in_use_error()) };
            };
            let Some(open) = state.as_mut() else { return Ok(None) };
            let polled =
                open.undelivered.take().map_or_else(|| open.stream.poll(timeout), |undelivered| Ok(Some(undelivered)));
            let is_interrupted = is_interrupted();
            if self.is_closed() {
                *state = None;
                return Ok(None);
            }
            open.undelivered = polled?;
            let batch = open.undelivered.take_if(|_| !is_interrupted).map(MicroBatch::new);
            open.commit_handles.retain(|commit_state| commit_state.strong_count() > 0);
            if let Some(batch) = &batch {
                open.commit_handles.push(Arc::downgrade(&batch.commit_state));
            }
            state.take_if(|open| open.undelivered.is_none() && open.stream.is_finished());
            Ok(batch)
        })
    }
}

fn open_stream(
    source: &Source,
    checkpoint: Option<&Path>,
    target: Option<(String, OptionPairs)>,
    options: &StreamOptions,
) -> colstream::Result<(colstream::Stream, Option<TopicSink>)> {
    source.scanner().check_stream_config()?;
    let instance = Instance::default();
    let target = target.map(|(url, options)| configure_builder(Sink::builder(&url), options));
    let (stream, sink) = match (checkpoint, target) {
        (Some(path), Some(target)) => source.stream_to_with_store(
            target,
            open_checkpoint_store(path, CheckpointAccess::Shared, &instance)?,
            &instance,
            options,
        )?,
        (None, Some(target)) => source.stream_to(target, options)?,
        (Some(path), None) => {
            let store = open_checkpoint_store(path, CheckpointAccess::Exclusive, &instance)?;
            return Ok((source.scanner().open_stream_with_store(store, options)?, None));
        }
        (None, None) => return Ok((source.stream(options)?, None)),
    };
    Ok((stream, Some(sink)))
}

fn create_in_use_error() -> Failure {
    Failure::new(
        ErrorKind::InvalidOption,
        "another thread is reading this stream; read a stream from one thread at a time",
    )
}

#[pymethods]
impl Stream {
    #[new]
    fn new(
        py: Python<'_>,
        source: &SourceHandle,
        checkpoint: Option<PathBuf>,
        available_now: bool,
        target: Option<(String, OptionPairs)>,
    ) -> Result<Self> {
        let stop = create_signal_stop();
        let (open, sink) = run_without_gil(py, || {
            if let Some(checkpoint) = &checkpoint {
                revoke_commits(checkpoint);
            }
            let options = StreamOptions { available_now, ..StreamOptions::default() };
            let (stream, sink) =
                open_stream(&source.connect()?.with_stop(stop.clone()), checkpoint.as_deref(), target, &options)?;
            let checkpoint = checkpoint.and_then(|directory| directory.canonicalize().ok());
            Ok((OpenStream { stream, checkpoint, commit_handles: Vec::new(), undelivered: None }, sink))
        })?;
        let writer = sink.map(|sink| Py::new(py, Writer::from_topic_sink(sink))).transpose()?;
        let state = ProcessLocal::new(ReentrantMutex::new(RefCell::new(Some(open))));
        Ok(Self { state, stop, is_closed: AtomicBool::new(false), writer })
    }

    /// Returns the next micro-batch, or `None` if the stream is finished or no message arrived within `timeout` seconds.
    fn poll(&self, py: Python<'_>, timeout: f64) -> Result<Option<MicroBatch>> {
        self.next(py, Duration::try_from_secs_f64(timeout.max(0.0)).unwrap_or(Duration::MAX))
    }

    /// Whether the stream is closed, has reached its `limit`, or has read all available messages under `available_now`.
    #[getter]
    fn finished(&self) -> Result<bool> {
        let guard = self.state.get()?.try_lock();
        Ok(self.is_closed() || guard.is_some_and(|state| state.try_borrow().is_ok_and(|state| state.is_none())))
    }

    /// Closes the stream, and ends an iteration that is blocked in another thread. Uncommitted rows are redelivered by the next
    /// stream on the checkpoint. In a forked child it does nothing.
    fn close(&self, py: Python<'_>) -> Result<()> {
        let Ok(state) = self.state.get() else { return Ok(()) };
        self.is_closed.store(true, Ordering::SeqCst);
        self.stop.set();
        run_without_gil(py, || {
            // If this thread has it borrowed, `next` drops it once the signal handler returns.
            if let Ok(mut state) = state.lock().try_borrow_mut() {
                *state = None;
            }
            Ok(())
        })
    }
}

/// A possibly empty set of rows from a stream. pyarrow, Polars and `DuckDB` accept it directly.
#[pyclass(frozen, module = "colstream")]
pub(crate) struct MicroBatch {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The number of rows.
    #[pyo3(get)]
    num_rows: usize,
    /// The total size in bytes of the keys and values of its messages.
    #[pyo3(get)]
    num_bytes: u64,
    /// The number of malformed messages that `mode="DROPMALFORMED"` dropped.
    #[pyo3(get)]
    dropped: u64,
    /// The number of schemaless JSON values stored in `__unknown` because their column has another type.
    #[pyo3(get)]
    conflict_count: u64,
    lag: Vec<(Partition, Option<u64>)>,
    commit_state: Arc<ProcessLocal<Mutex<CommitState>>>,
}

impl MicroBatch {
    fn new(batch: colstream::MicroBatch) -> Self {
        Self {
            schema: batch.schema(),
            batches: batch.batches().to_vec(),
            num_rows: batch.num_rows(),
            num_bytes: batch.num_bytes(),
            dropped: batch.dropped_count(),
            conflict_count: batch.conflict_count(),
            lag: batch.lag().to_vec(),
            commit_state: ProcessLocal::new(Mutex::new(CommitState::Pending(batch.into_commit().into()))).into(),
        }
    }
}

#[pymethods]
impl MicroBatch {
    /// The schema, as a `pyarrow.Schema`. It may have more columns or wider types than that of the previous micro-batch.
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        PySchema::new(self.schema.clone()).into_pyarrow(py)
    }

    /// The number of offsets or Pulsar entries remaining after this micro-batch, by topic and partition, or `None` if unknown.
    #[getter]
    fn lag<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        pyo3::types::IntoPyDict::into_py_dict(
            self.lag.iter().map(|(partition, lag)| ((&*partition.topic, partition.index), *lag)),
            py,
        )
    }

    /// Returns the rows as a `pyarrow.Table`.
    fn read_all<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrow::create_table(py, &self.schema, self.batches.clone())
    }

    /// The same as `read_all`.
    fn to_arrow<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.read_all(py)
    }

    /// Returns the rows as a `pandas.DataFrame`.
    fn to_pandas<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("colstream._frames")?.call_method1("convert_to_pandas", (self.read_all(py)?,))
    }

    /// Returns the rows as a `polars.DataFrame`.
    fn to_polars<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("colstream._frames")?.call_method1("convert_to_polars", (self.read_all(py)?,))
    }

    fn __repr__(&self) -> String {
        format!("<colstream.MicroBatch: {} rows, {} columns>", self.num_rows, self.schema.fields().len())
    }

    /// Advances the checkpoint past this micro-batch and all earlier ones. Call it once the rows are durably stored.
    fn commit(&self, py: Python<'_>) -> Result<()> {
        run_without_gil(py, || {
            let mut commit_state = self.commit_state.get()?.lock();
            match &*commit_state {
                CommitState::Pending(commit) => commit.commit(None)?,
                CommitState::Committed => {}
                CommitState::Revoked => {
                    return Err(Failure::new(
                        ErrorKind::Checkpoint,
                        "cannot commit: a newer stream has opened this checkpoint and redelivers these rows; commit its micro-batches instead",
                    ));
                }
            }
            *commit_state = CommitState::Committed;
            Ok(())
        })
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        arrow::create_stream_capsule(py, &self.schema, self.batches.clone().into_iter().map(Ok))
    }
}
