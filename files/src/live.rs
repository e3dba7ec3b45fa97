//! Reads record batches from an input that may be a slow pipe.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::{FileError, FileErrorKind, Input, Result, error::ClassifiedError, input::Rewinder};

/// Emits the rows of an [`Input::open_live`] as they arrive. For any other input it passes the batches through.
///
/// On a slow pipe, types are inferred from the rows that arrived before the first pause. When a later row fails, the
/// input is replayed from its start with a larger sample, and the rows already emitted are skipped. A later
/// batch may therefore have more columns or wider types than an earlier one.
pub struct LiveBatches<R, F> {
    reader: R,
    open_reader: F,
    rewinder: Rewinder,
    /// The number of bytes that had been read when `reader` finished sampling.
    sampled_bytes: Option<usize>,
    emitted_row_count: usize,
    rows_to_skip: usize,
    last_schema: Option<SchemaRef>,
    has_failed: bool,
}

impl<R: Iterator<Item = Result<RecordBatch>>, F: FnMut(Input) -> Result<R>> LiveBatches<R, F> {
    /// Opens `input` with `open_reader`, which creates a [`RowReader`](crate::RowReader) or a
    /// [`DecodedFile`](crate::DecodedFile) and is called again for each replay.
    pub fn open(input: Input, mut open_reader: F) -> Result<Self> {
        let rewinder = input.rewinder();
        let reader = open_reader(input)?;
        Ok(Self {
            reader,
            open_reader,
            sampled_bytes: rewinder.pipe.recorded_len(),
            rewinder,
            emitted_row_count: 0,
            rows_to_skip: 0,
            last_schema: None,
            has_failed: false,
        })
    }

    /// Returns the reader that `open_reader` created last.
    pub fn reader(&self) -> &R {
        &self.reader
    }

    /// Replaces the reader with one that has a larger sample. Returns false if the input cannot be replayed.
    fn reopen(&mut self) -> bool {
        if self.rewinder.pipe.recorded_len() <= self.sampled_bytes {
            return false;
        }
        let Some(Ok(reader)) = self.rewinder.rewind().map(&mut self.open_reader) else { return false };
        self.reader = reader;
        self.sampled_bytes = self.rewinder.pipe.recorded_len();
        self.rows_to_skip = self.emitted_row_count;
        true
    }

    /// Rows are skipped by count, which is correct only if the new reader detected the same header.
    fn check_columns(&mut self, schema: &SchemaRef) -> Result<()> {
        let last_fields = self.last_schema.iter().flat_map(|last| last.fields());
        for field in last_fields {
            if schema.column_with_name(field.name()).is_none() {
                let reason = format!(
                    "later rows do not have the column `{}` that was inferred from the first rows",
                    field.name()
                );
                let cause = ClassifiedError::new(FileErrorKind::InferredSchemaMismatch, reason);
                return Err(FileError::new(&self.rewinder.name, cause));
            }
        }
        Ok(())
    }

    fn read_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match self.reader.next() {
                Some(Ok(batch)) => {
                    let skipped = self.rows_to_skip.min(batch.num_rows());
                    if skipped > 0 {
                        self.check_columns(batch.schema_ref())?;
                        self.rows_to_skip -= skipped;
                    }
                    let row_count = batch.num_rows() - skipped;
                    if skipped == 0 || row_count > 0 {
                        self.emitted_row_count += row_count;
                        self.last_schema = Some(batch.schema());
                        return Ok(Some(if skipped == 0 { batch } else { batch.slice(skipped, row_count) }));
                    }
                }
                Some(Err(_)) if self.reopen() => {}
                Some(Err(error)) => return Err(error),
                None if self.rewinder.pipe.resume() => {}
                None => return Ok(None),
            }
        }
    }
}

impl<R: Iterator<Item = Result<RecordBatch>>, F: FnMut(Input) -> Result<R>> Iterator for LiveBatches<R, F> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        self.read_batch().inspect_err(|_| self.has_failed = true).transpose()
    }
}

impl<R, F> std::fmt::Debug for LiveBatches<R, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LiveBatches")
            .field("name", &self.rewinder.name)
            .field("emitted_row_count", &self.emitted_row_count)
            .finish_non_exhaustive()
    }
}
