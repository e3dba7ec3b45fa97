//! Writes, prepares and publishes the files of one stream.

use std::{fmt, fs, path::Path, time::Instant};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::{
    DirectorySinkOptions, WrittenTypes,
    claims::{self, Sharing, lock_directory},
    common_metadata::{COMMON_METADATA, update_common_metadata},
    create_unknown_file_error, open_directory, parse_file_name,
    partition_buffer::PartitionBuffer,
    staging::{STAGING, Staging},
};
use crate::{FileError, Result, RowFormat, RowWriter, error::InFile, parallel, storage::Location};

/// Writes the files of one stream, named `part-NUMBER-STREAM`. Each published file is complete and non-empty.
pub struct PartWriter {
    directory: Location,
    stream_id: String,
    options: DirectorySinkOptions,
    /// The number of the last transaction recorded in the checkpoint.
    committed_number: u64,
    current: Option<Transaction>,
    prepared: Option<Staging>,
}

struct Transaction {
    staging: Staging,
    rows: Rows,
    schema: SchemaRef,
    started: Instant,
}

enum Rows {
    OneFile(RowWriter),
    Partitioned(Box<PartitionBuffer>),
}

impl PartWriter {
    /// Opens the directory for `stream_id` and recovers from a crash. `commit_token` is the last result of
    /// [`Self::prepare_file`] that the checkpoint stored.
    pub fn open(
        path: &Path,
        stream_id: &str,
        commit_token: Option<&str>,
        options: DirectorySinkOptions,
    ) -> Result<Self> {
        Self::open_with_check(path, stream_id, commit_token, options, || Ok(()))
    }

    /// `check_ownership` is called between listing the staged files and deleting them, so none is a successor's.
    pub(super) fn open_with_check(
        path: &Path,
        stream_id: &str,
        commit_token: Option<&str>,
        options: DirectorySinkOptions,
        check_ownership: impl FnOnce() -> colstream_engine::Result<()>,
    ) -> Result<Self> {
        let directory = open_directory(path)?;
        let _directory_lock = lock_directory(&directory)?;
        let committed_number = commit_token.and_then(parse_file_name).map_or(0, |(number, _)| number);
        // The files are in the recorded directory, unless that has since been moved or mounted elsewhere.
        if let Some((recorded, name)) = commit_token.and_then(|token| token.rsplit_once('/')) {
            let staging = Staging { name: name.to_owned() };
            if directory.to_path() != Path::new(recorded) {
                staging.publish(&Location::parse(recorded.as_ref(), "the directory in the checkpoint")?)?;
            }
            staging.publish(&directory)?;
        }
        let staged_names = directory.join(STAGING)?.list_files()?;
        let paths = claims::list_data_files(&directory)?;
        check_ownership().in_file(&directory.to_string())?;
        let sharing =
            if claims::has_claim(&directory, stream_id)? { Sharing::WithClaimedStreams } else { Sharing::Exclusive };
        claims::check_foreign_files(&directory, &paths, stream_id, sharing)?;
        for path in paths.iter().filter(|path| !path.starts_with(STAGING)) {
            if parse_file_name(path).is_some_and(|(number, owner)| owner == stream_id && number > committed_number) {
                return Err(create_unknown_file_error(&directory, path));
            }
        }
        // A file without a stream id in its name exists only under the directory lock, so this one was left by a crash.
        for name in staged_names.iter().filter(|name| parse_file_name(name).is_none_or(|(_, owner)| owner == stream_id))
        {
            directory.join(&format!("{STAGING}/{name}"))?.delete()?;
        }
        Ok(Self {
            directory,
            stream_id: stream_id.to_owned(),
            options,
            committed_number,
            current: None,
            prepared: None,
        })
    }

    /// Reads the types of the files that the stream has written. Only a local directory can be of format version 1.
    pub fn read_written_types(&self) -> Result<WrittenTypes> {
        let mut types = WrittenTypes::default();
        let Some(directory) = self.directory.as_local().filter(|_| self.options.partitioning.is_empty()) else {
            return Ok(types);
        };
        // The common metadata also has the columns of files that were moved out of the directory.
        let common_metadata = directory.join(COMMON_METADATA);
        if self.committed_number > 0 && common_metadata.exists() {
            types.add_file(&common_metadata, Some(RowFormat::Parquet))?;
        }
        let mut file_names = self.directory.list_files()?;
        file_names.retain(|file_name| parse_file_name(file_name).is_some_and(|(_, owner)| owner == self.stream_id));
        file_names.sort();
        for path in file_names.into_iter().map(|file_name| directory.join(file_name)) {
            types.add_file(&path, RowFormat::from_path(&path))?;
        }
        Ok(types)
    }

    /// Returns true if the open files have a different schema, and must be closed before batches with `schema` are written.
    pub fn needs_new_file(&self, schema: &SchemaRef) -> bool {
        self.current.as_ref().is_some_and(|transaction| transaction.schema.fields() != schema.fields())
    }

    /// Returns true if an open file has reached its size or age limit, or if no file is open.
    pub fn is_due(&mut self) -> bool {
        let DirectorySinkOptions { max_bytes, max_duration, .. } = self.options;
        let Some(Transaction { rows, started, .. }) = &mut self.current else { return true };
        started.elapsed() >= max_duration
            || match rows {
                Rows::OneFile(writer) => writer.size() >= max_bytes,
                Rows::Partitioned(buffer) => buffer.is_full(max_bytes),
            }
    }

    /// Appends `batch` to the open files, creating them if necessary.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.current.is_none() && batch.num_rows() > 0 {
            self.current = Some(self.start_transaction(batch.schema())?);
        }
        match self.current.as_mut().map(|transaction| &mut transaction.rows) {
            Some(Rows::OneFile(writer)) => writer.write(batch),
            Some(Rows::Partitioned(buffer)) => buffer.add_batch(batch).in_file(&self.directory.to_string()),
            None => Ok(()),
        }
    }

    /// Finishes the open files, if any, and returns their commit token, which must be stored atomically with the checkpoint.
    pub fn prepare_file(&mut self) -> Result<Option<String>> {
        let Some(Transaction { staging, rows, schema, .. }) = self.current.take() else { return Ok(None) };
        let name = self.directory.to_string();
        if self.directory.to_path().to_str().is_none() {
            return Err(FileError::new(&name, "the directory path is not valid UTF-8; specify a different directory"));
        }
        let paths = match rows {
            Rows::OneFile(writer) => writer.finish().map(|()| vec![self.get_file_name("")])?,
            Rows::Partitioned(buffer) => self.write_partitions(*buffer, &staging, &schema)?,
        };
        if self.options.format == RowFormat::Parquet {
            let schema = self.options.partitioning.get_dataset_schema(&schema).in_file(&name)?;
            update_common_metadata(&self.directory, &schema)?;
        }
        staging.prepare(&self.directory, &paths)?;
        Ok(Some(format!("{name}/{}", self.prepared.insert(staging).name)))
    }

    /// Makes the prepared files visible, once the checkpoint contains their token.
    pub fn publish_file(&mut self) -> Result<()> {
        let Some(staging) = self.prepared.take() else { return Ok(()) };
        self.committed_number += 1;
        staging.publish(&self.directory)
    }

    fn start_transaction(&self, schema: SchemaRef) -> Result<Transaction> {
        let partitioning = &self.options.partitioning;
        let local_directory = self.directory.as_local();
        let staging = match local_directory {
            Some(_) if partitioning.is_empty() => Staging::for_local_file(self.get_file_name("")),
            _ => Staging::with_manifest(&self.get_file_name("")),
        };
        let rows = if partitioning.is_empty() {
            Rows::OneFile(create_writer(&self.directory, &self.options, &staging, 0, &schema)?)
        } else {
            partitioning.get_dataset_schema(&schema).in_file(&self.directory.to_string())?;
            let spill_directory = local_directory.map_or_else(std::env::temp_dir, Path::to_owned);
            Rows::Partitioned(PartitionBuffer::new(partitioning.clone(), spill_directory).into())
        };
        Ok(Transaction { staging, rows, schema, started: Instant::now() })
    }

    /// Stages a file for each directory, and returns their final paths.
    fn write_partitions(&self, buffer: PartitionBuffer, staging: &Staging, schema: &Schema) -> Result<Vec<String>> {
        let Self { directory, options, .. } = self;
        let name = directory.to_string();
        let rows = buffer.finish().in_file(&name)?;
        let file_columns = self.options.partitioning.list_file_columns(schema);
        let all_columns: Vec<_> = (0..schema.fields().len()).collect();
        parallel::try_for_each(rows.groups.iter().enumerate(), *parallel::CPU_THREAD_COUNT, |(index, group)| {
            let columns = if group.destination.is_ambiguous { &all_columns } else { &file_columns };
            let mut writer =
                create_writer(directory, options, staging, index, &schema.project(columns).in_file(&name)?)?;
            for batch in rows.read_group(group) {
                writer.write(&batch.in_file(&name)?.project(columns).in_file(&name)?)?;
            }
            writer.finish()
        })?;
        let mut paths = Vec::new();
        for destination in rows.groups.into_iter().map(|group| group.destination) {
            // The rows with a real null have the same directory.
            let suffix = if destination.is_ambiguous { ".empty" } else { "" };
            paths.push(destination.directory + &self.get_file_name(suffix));
        }
        Ok(paths)
    }

    fn get_file_name(&self, suffix: &str) -> String {
        let extension =
            RowFormat::NAMES.iter().find(|(_, format)| *format == self.options.format).map_or("", |entry| entry.0);
        format!("part-{:010}-{}{suffix}.{extension}", self.committed_number + 1, self.stream_id)
    }
}

fn create_writer(
    directory: &Location,
    options: &DirectorySinkOptions,
    staging: &Staging,
    index: usize,
    schema: &Schema,
) -> Result<RowWriter> {
    let directory_lock = lock_directory(directory)?;
    if let Some(path) = directory.as_local() {
        directory.add_name(fs::create_dir_all(path.join(STAGING)))?;
    }
    let output = directory.join(&staging.get_staged_path(index))?.create_output()?;
    drop(directory_lock);
    let DirectorySinkOptions { format, csv, compression, .. } = options;
    RowWriter::with_compression(output, *format, schema, csv, *compression)
}

impl Drop for PartWriter {
    fn drop(&mut self) {
        self.current = None;
        if let Some(directory) = self.directory.as_local().filter(|directory| directory.is_dir())
            && let Ok(_directory_lock) = lock_directory(&self.directory)
        {
            // This fails, as intended, if a file is still staged.
            let _ = fs::remove_dir(directory.join(STAGING));
        }
    }
}

impl fmt::Debug for PartWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartWriter")
            .field("directory", &self.directory.to_path())
            .field("stream_id", &self.stream_id)
            .finish_non_exhaustive()
    }
}
