//! The directory sink's side of the engine's two-phase commit.

use std::path::{Path, PathBuf};

use colstream_engine::{MicroBatch, Partition, Position, Stream, TransactionalSink};

use super::{DirectorySinkOptions, PartWriter, PartitionClaim};
use crate::{FileError, Result};

/// Writes a checkpointed stream to a local directory or to object storage, one file for each transaction and partition.
///
/// ```no_run
/// use colstream_engine::{Stream, run_pipeline};
/// use colstream_files::{DirectorySink, DirectorySinkOptions};
///
/// fn write_orders(stream: &mut Stream, options: DirectorySinkOptions) -> Result<(), Box<dyn std::error::Error>> {
///     let mut sink = DirectorySink::new("orders".as_ref(), "checkpoint".as_ref(), options);
///     Ok(run_pipeline(stream, &mut sink, |_| {})?)
/// }
/// ```
pub struct DirectorySink {
    directory: PathBuf,
    checkpoint_directory: PathBuf,
    options: DirectorySinkOptions,
    /// Set by `recover`.
    state: Option<(PartWriter, PartitionClaim)>,
}

impl DirectorySink {
    /// Creates a sink for the stream whose checkpoint is in `checkpoint_directory`. It does no I/O until it is recovered.
    pub fn new(directory: &Path, checkpoint_directory: &Path, options: DirectorySinkOptions) -> Self {
        Self {
            directory: directory.to_owned(),
            checkpoint_directory: checkpoint_directory.to_owned(),
            options,
            state: None,
        }
    }

    fn get_state(&mut self) -> Result<&mut (PartWriter, PartitionClaim)> {
        let name = &self.directory;
        self.state.as_mut().ok_or_else(|| FileError::new(&name.display().to_string(), "`recover` has not been called"))
    }
}

impl TransactionalSink for DirectorySink {
    type Error = FileError;

    fn recover(&mut self, stream: &mut Stream) -> Result<()> {
        self.state = None;
        let partitions = list_partitions(stream.positions());
        let claim = PartitionClaim::acquire(
            &self.directory,
            stream.id(),
            &self.checkpoint_directory,
            &self.options.partitioning,
            partitions,
        )?;
        let writer = PartWriter::open_with_check(
            &self.directory,
            stream.id(),
            stream.commit_token().as_deref(),
            self.options.clone(),
            || stream.check_ownership(),
        )?;
        if stream.needs_inferred_types() {
            let types = writer.read_written_types()?;
            stream.resume_types(types.columns(), &|path| types.has_only_safe_integers(path));
        }
        self.state = Some((writer, claim));
        Ok(())
    }

    fn needs_new_transaction(&self, batch: &MicroBatch) -> bool {
        self.state.as_ref().is_some_and(|(writer, _)| writer.needs_new_file(&batch.schema()))
    }

    fn write(&mut self, batch: &MicroBatch) -> Result<()> {
        let (writer, claim) = self.get_state()?;
        claim.extend(list_partitions(batch.positions()))?;
        batch.batches().iter().try_for_each(|rows| writer.write(rows))
    }

    fn is_commit_due(&mut self) -> bool {
        self.state.as_mut().is_some_and(|(writer, _)| writer.is_due())
    }

    fn prepare(&mut self) -> Result<Option<String>> {
        self.get_state()?.0.prepare_file()
    }

    fn commit(&mut self) -> Result<()> {
        self.get_state()?.0.publish_file()
    }

    fn abort(&mut self) {
        self.state = None;
    }
}

impl std::fmt::Debug for DirectorySink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DirectorySink")
            .field("directory", &self.directory)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

fn list_partitions(positions: Vec<(Partition, Position)>) -> impl Iterator<Item = (String, i32)> {
    positions.into_iter().map(|(partition, _)| (partition.topic.to_string(), partition.index))
}
