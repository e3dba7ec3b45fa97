//! Groups the rows of one transaction by directory, so that each directory gets one file and few files are open at a time.
//!
//! Rows beyond a memory limit are written, already grouped, to a temporary Arrow file.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, BufWriter},
    path::PathBuf,
};

use arrow_array::RecordBatch;
use arrow_ipc::{reader::FileReader, writer::FileWriter};
use arrow_row::{RowConverter, SortField};
use arrow_select::interleave::interleave_record_batch;
use parking_lot::Mutex;

use super::partitioning::{Destination, Partitioning};
use crate::error::Cause;

const MAX_MEMORY_BYTES: usize = 64 << 20;
const CHUNK_ROWS: usize = 8192;
/// A transaction is committed at either of these, whatever the size of its files.
const TARGET_TOTAL_BYTES: u64 = 2 << 30;
const TARGET_DIRECTORIES: usize = 10_000;
const MAX_DIRECTORIES: usize = 50_000;

/// The rows of one directory.
pub(super) struct Group {
    pub(super) destination: Destination,
    pub(super) row_count: u64,
    /// The indexes of its batches in the temporary file.
    spilled: Vec<usize>,
    /// The batch index and the row index of its rows in memory.
    rows: Vec<(usize, usize)>,
}

pub(super) struct PartitionBuffer {
    partitioning: Partitioning,
    spill_directory: PathBuf,
    groups: Vec<Group>,
    /// The group of each combination of values, in Arrow's row format.
    indexes_by_values: HashMap<Box<[u8]>, usize>,
    indexes_by_destination: HashMap<Destination, usize>,
    batches: Vec<RecordBatch>,
    memory_size: usize,
    total_bytes: u64,
    total_rows: u64,
    spill: Option<FileWriter<BufWriter<File>>>,
    spilled_count: usize,
}

/// The rows of a finished [`PartitionBuffer`].
pub(super) struct GroupedRows {
    pub(super) groups: Vec<Group>,
    batches: Vec<RecordBatch>,
    spill: Option<Mutex<FileReader<BufReader<File>>>>,
}

impl PartitionBuffer {
    pub(super) fn new(partitioning: Partitioning, spill_directory: PathBuf) -> Self {
        Self {
            partitioning,
            spill_directory,
            groups: Vec::new(),
            indexes_by_values: HashMap::new(),
            indexes_by_destination: HashMap::new(),
            batches: Vec::new(),
            memory_size: 0,
            total_bytes: 0,
            total_rows: 0,
            spill: None,
            spilled_count: 0,
        }
    }

    pub(super) fn add_batch(&mut self, batch: &RecordBatch) -> Result<(), Cause> {
        let values = self.partitioning.compute_values(batch)?;
        let converter =
            RowConverter::new(values.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
        let keys = converter.convert_columns(&values)?;
        let mut index = 0;
        for (row, key) in keys.iter().enumerate() {
            if row == 0 || key != keys.row(row - 1) {
                index = if let Some(&index) = self.indexes_by_values.get(key.data()) {
                    index
                } else {
                    let index = self.find_group(self.partitioning.get_destination(&values, row)?)?;
                    self.indexes_by_values.insert(key.data().into(), index);
                    index
                };
            }
            self.groups[index].rows.push((self.batches.len(), row));
            self.groups[index].row_count += 1;
        }
        for column in batch.columns() {
            self.total_bytes += column.to_data().get_slice_memory_size()? as u64;
        }
        self.total_rows += batch.num_rows() as u64;
        self.memory_size += batch.get_array_memory_size() + batch.num_rows() * size_of::<(usize, usize)>();
        self.batches.push(batch.clone());
        if self.memory_size >= MAX_MEMORY_BYTES {
            self.spill_batches()?;
        }
        Ok(())
    }

    /// Returns true if the largest group has `max_bytes` before it is compressed, or the transaction is large.
    pub(super) fn is_full(&self, max_bytes: u64) -> bool {
        let max_rows = self.groups.iter().map(|group| group.row_count).max().unwrap_or(0);
        max_rows * self.total_bytes.div_ceil(self.total_rows.max(1)) >= max_bytes
            || self.total_bytes >= TARGET_TOTAL_BYTES
            || self.groups.len() >= TARGET_DIRECTORIES
    }

    pub(super) fn finish(self) -> Result<GroupedRows, Cause> {
        let mut spill = None;
        if let Some(writer) = self.spill {
            spill = Some(
                FileReader::try_new_buffered(writer.into_inner()?.into_inner().map_err(std::io::Error::from)?, None)?
                    .into(),
            );
        }
        Ok(GroupedRows { groups: self.groups, batches: self.batches, spill })
    }

    fn find_group(&mut self, destination: Destination) -> Result<usize, Cause> {
        let index = *self.indexes_by_destination.entry(destination.clone()).or_insert(self.groups.len());
        if index == MAX_DIRECTORIES {
            let partitioning = &self.partitioning;
            return Err(format!(
                "`partitionBy={partitioning}` gives over {MAX_DIRECTORIES} directories in one commit; partition by columns with fewer values"
            )
            .into());
        }
        if index == self.groups.len() {
            self.groups.push(Group { destination, row_count: 0, spilled: Vec::new(), rows: Vec::new() });
        }
        Ok(index)
    }

    fn spill_batches(&mut self) -> Result<(), Cause> {
        let batches = std::mem::take(&mut self.batches);
        self.memory_size = 0;
        let writer = match &mut self.spill {
            Some(writer) => writer,
            None => self.spill.insert(FileWriter::try_new_buffered(
                tempfile::tempfile_in(&self.spill_directory)?,
                batches[0].schema_ref(),
            )?),
        };
        let batches: Vec<_> = batches.iter().collect();
        for group in &mut self.groups {
            for rows in std::mem::take(&mut group.rows).chunks(CHUNK_ROWS) {
                writer.write(&interleave_record_batch(&batches, rows)?)?;
                group.spilled.push(self.spilled_count);
                self.spilled_count += 1;
            }
        }
        Ok(())
    }
}

impl GroupedRows {
    /// Returns the rows of `group`, in the order in which they were added.
    pub(super) fn read_group<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = Result<RecordBatch, Cause>> + 'a {
        let read_spilled = |&index: &usize| {
            let mut reader = self.spill.as_ref().ok_or("no rows were spilled")?.lock();
            reader.set_index(index)?;
            Ok(reader.next().ok_or("the temporary file is truncated")??)
        };
        let batches: Vec<_> = self.batches.iter().collect();
        let read_buffered = move |rows| Ok(interleave_record_batch(&batches, rows)?);
        group.spilled.iter().map(read_spilled).chain(group.rows.chunks(CHUNK_ROWS).map(read_buffered))
    }
}
