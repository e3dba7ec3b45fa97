//! Applies commits to the checkpoint store, and then to the stream's subscription on the broker.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    CheckpointState, CheckpointStore, ErrorKind, Partition, Position, Result, Scanner, Stop, SubscriptionState, bail,
};

/// The timeout of a commit to the broker. It ignores the stream's `Stop`, because the last commit follows cancellation.
const BROKER_COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct CommitCoordinator {
    scanner: Scanner,
    store: Option<Box<dyn CheckpointStore>>,
    committed: Mutex<Committed>,
    emitted_count: AtomicU64,
    pub(super) committed_row_count: AtomicU64,
    has_failed_save: AtomicBool,
}

/// Why the checkpoint is saved.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SaveReason {
    Commit,
    Metadata,
    /// Nothing has changed, but the store reports a takeover only when it is saved.
    OwnershipCheck,
}

#[derive(Clone)]
struct Committed {
    /// The number of the last committed micro-batch in this run.
    sequence_number: u64,
    state: CheckpointState,
    /// For each partition that was added or moved outside a commit, the number of the last micro-batch before that. The
    /// commits up to that number have an outdated position for it.
    outdated_until: BTreeMap<Partition, u64>,
}

impl CommitCoordinator {
    /// Saves `state` before it creates the subscription, so a crash cannot leave a subscription that no checkpoint names.
    pub(super) fn new(
        scanner: &Scanner,
        store: Option<Box<dyn CheckpointStore>>,
        mut state: CheckpointState,
        subscription_state: SubscriptionState,
    ) -> Result<Self> {
        if let Some(store) = &store {
            store.save(&state)?;
        }
        if let Some(name) = &state.subscription {
            if let Err(error) =
                scanner.broker.commit_offsets(name, &state.positions(), subscription_state, &scanner.stop)
            {
                // The subscription could not be created, so the next run may configure another.
                if let Some(store) = store
                    && subscription_state == SubscriptionState::New
                    && error.kind() == ErrorKind::NotFound
                {
                    state.clear_subscription();
                    store.save(&state)?;
                }
                return Err(error);
            }
            if scanner.broker.capabilities().subscription_retains_messages {
                tracing::info!(
                    "the subscription `{name}` keeps unread messages for this checkpoint, until it is released"
                );
            }
        }
        let committed = Committed { sequence_number: 0, state, outdated_until: BTreeMap::new() };
        Ok(Self {
            scanner: scanner.clone(),
            store,
            committed: Mutex::new(committed),
            emitted_count: 0.into(),
            committed_row_count: 0.into(),
            has_failed_save: false.into(),
        })
    }

    /// Returns the sequence number of a new micro-batch.
    pub(super) fn add_micro_batch(&self) -> u64 {
        self.emitted_count.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(super) fn get_emitted_count(&self) -> u64 {
        self.emitted_count.load(Ordering::Relaxed)
    }

    pub(super) fn has_failed_save(&self) -> bool {
        self.has_failed_save.load(Ordering::Relaxed)
    }

    pub(super) fn check_ownership(&self) -> Result<()> {
        self.update(SaveReason::OwnershipCheck, |_| {})
    }

    pub(super) fn get_sequence_number(&self) -> u64 {
        self.committed.lock().sequence_number
    }

    pub(super) fn commit_token(&self) -> Option<String> {
        self.committed.lock().state.commit_token.clone()
    }

    /// Commits the positions in `end`, the state after the micro-batch `sequence_number`.
    pub(super) fn commit(&self, sequence_number: u64, end: &CheckpointState, token: Option<&str>) -> Result<()> {
        if self.store.as_ref().is_some_and(|store| store.commits_writes()) && sequence_number < self.get_emitted_count()
        {
            bail!(
                Checkpoint,
                "the transaction may contain rows of a later micro-batch, which a restart would repeat; commit the last micro-batch"
            );
        }
        self.update(SaveReason::Commit, |committed| {
            if sequence_number < committed.sequence_number {
                return;
            }
            committed.sequence_number = sequence_number;
            for (partition, stored) in &mut committed.state.partitions {
                if let Some(partition_end) = end.partitions.get(partition)
                    && committed.outdated_until.get(partition).is_none_or(|&last| sequence_number > last)
                {
                    stored.clone_from(partition_end);
                }
            }
            if let Some(token) = token {
                committed.state.commit_token = Some(token.to_owned());
            }
        })
    }

    /// Commits the set of partitions and the inferred types of `state`, but not its progress.
    ///
    /// It is called before rows are read, so a new partition is subscribed to before any of its rows is committed.
    pub(super) fn commit_metadata(&self, state: &CheckpointState) -> Result<()> {
        let emitted_count = self.get_emitted_count();
        // Without the subscription a new partition's messages are not retained, so this failure is not only logged.
        if let Some(name) = &state.subscription
            && self.scanner.broker.capabilities().subscription_retains_messages
        {
            let mut added = state.positions();
            added.retain(|(partition, _)| !self.committed.lock().state.partitions.contains_key(partition));
            self.scanner.broker.commit_offsets(name, &added, SubscriptionState::Existing, &self.scanner.stop)?;
        }
        self.update(SaveReason::Metadata, |Committed { state: committed, outdated_until, .. }| {
            committed.inferred_types.clone_from(&state.inferred_types);
            committed.partitions.retain(|partition, _| state.partitions.contains_key(partition));
            outdated_until.retain(|partition, _| state.partitions.contains_key(partition));
            for (partition, current) in &state.partitions {
                let stored = committed.partitions.entry(partition.clone()).or_insert_with(|| {
                    outdated_until.insert(partition.clone(), emitted_count);
                    current.clone()
                });
                if stored.next == Position::Earliest && current.next.is_ledger_start() {
                    stored.next = current.next;
                }
            }
        })
    }

    /// Commits the moves from `before` to `after`, which skip deleted ranges, in partitions with no uncommitted rows.
    ///
    /// No micro-batch may follow to commit them, and the broker's evidence that they contained no message expires.
    pub(super) fn commit_skips(&self, before: &CheckpointState, after: &CheckpointState) -> Result<()> {
        let emitted_count = self.get_emitted_count();
        if before.partitions == after.partitions {
            return Ok(());
        }
        self.update(SaveReason::Metadata, |committed| {
            for (partition, stored) in &mut committed.state.partitions {
                if before.get_position(partition) == Some(stored.next)
                    && let Some(next) = after.get_position(partition)
                    && next != stored.next
                {
                    committed.outdated_until.insert(partition.clone(), emitted_count);
                    stored.next = next;
                }
            }
        })
    }

    fn update(&self, reason: SaveReason, modify: impl FnOnce(&mut Committed)) -> Result<()> {
        let mut committed = self.committed.lock();
        let mut updated = committed.clone();
        modify(&mut updated);
        let mut moved = updated.state.positions();
        moved.retain(|(partition, next)| committed.state.get_position(partition) != Some(*next));
        if let Some(store) = &self.store {
            let has_changed = updated.state != committed.state;
            let result = match reason {
                SaveReason::Commit if has_changed || store.commits_writes() => store.save(&updated.state),
                SaveReason::Metadata if has_changed => store.save_metadata(&updated.state),
                SaveReason::OwnershipCheck if store.allows_takeover() => store.save_metadata(&updated.state),
                _ => Ok(()),
            };
            result.inspect_err(|_| self.has_failed_save.store(true, Ordering::Relaxed))?;
        }
        *committed = updated;
        // The checkpoint is authoritative: a subscription that lags only retains data for longer.
        if let Some(name) = &committed.state.subscription
            && !moved.is_empty()
        {
            let stop = Stop::default().with_timeout(BROKER_COMMIT_TIMEOUT);
            if let Err(error) = self.scanner.broker.commit_offsets(name, &moved, SubscriptionState::Existing, &stop) {
                tracing::warn!("`{name}` could not be moved to the checkpoint: {error}");
            }
        }
        Ok(())
    }
}
