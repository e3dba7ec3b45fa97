//! Operations on any checkpoint: of a stream, on a disk or in object storage, or of a Spark query.

use std::path::Path;

use colstream::{Builder, CheckpointState, LagReport, Result, Source, Subscriptions};
use colstream_engine::{BrokerKind, CheckpointAccess, Instance, bail, is_spark_checkpoint};
use colstream_files::{is_object_url, open_checkpoint_store};

/// Measures the lag of a job, which may be running. `source` has the connection's options, and no topic.
pub fn measure_checkpoint_lag(source: Builder<Source>, checkpoint: &Path) -> Result<LagReport> {
    let state = load_state(checkpoint, source.broker_kind()?)?;
    let mut topics: Vec<_> = state.partitions().into_iter().map(|partition| partition.topic).collect();
    topics.dedup();
    let source = if topics.is_empty() { source } else { source.with_topics(&topics) };
    source.open()?.scanner().measure_checkpoint_lag(&state)
}

/// Deletes the Pulsar subscriptions of a stopped job, and returns their names.
pub fn release_checkpoint(subscriptions: &Subscriptions, checkpoint: &Path) -> Result<Vec<String>> {
    if is_object_url(checkpoint) {
        return subscriptions.release_store(&*open_checkpoint_store(
            checkpoint,
            CheckpointAccess::Exclusive,
            &Instance::default(),
        )?);
    }
    colstream_spark::release_checkpoint(subscriptions, checkpoint)
}

fn load_state(checkpoint: &Path, kind: BrokerKind) -> Result<CheckpointState> {
    let store = open_checkpoint_store(checkpoint, CheckpointAccess::ReadOnly, &Instance::default())?;
    let states = if is_spark_checkpoint(checkpoint) {
        colstream_spark::read_committed_states(checkpoint, kind)?
    } else {
        Vec::from_iter(store.load()?)
    };
    let Some((first, others)) = states.split_first() else {
        bail!(Checkpoint, "checkpoint {}: it has no positions in {kind}", store.location())
    };
    let mut state = first.clone();
    for other in others {
        state.add_partitions(other);
    }
    Ok(state)
}
