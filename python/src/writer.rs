//! Writes to topics, alone or in the transactions of a stream.

use arrow_array::RecordBatchReader;
use colstream::{ErrorKind, Sink, TopicSink, TransactionalSink};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;

use crate::{
    OptionPairs,
    blocking::run_without_gil,
    error::{Failure, Result},
    process_local::ProcessLocal,
    source::{Reader, configure_builder},
};

enum Target {
    Plain(Box<Sink>),
    Transactional(TopicSink),
    Closed,
}

#[pyclass(frozen, module = "colstream._native")]
pub(crate) struct Writer(ProcessLocal<Mutex<Target>>);

impl Writer {
    pub(crate) fn from_topic_sink(sink: TopicSink) -> Self {
        Self(ProcessLocal::new(Target::Transactional(sink).into()))
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(py: Python<'_>, url: &str, options: OptionPairs) -> Result<Self> {
        let sink = run_without_gil(py, || Ok(configure_builder(Sink::builder(url), options).open()?))?;
        Ok(Self(ProcessLocal::new(Target::Plain(sink.into()).into())))
    }

    /// Returns true if the types of the rows may become those of the topic's schema.
    fn derives_schema(&self, py: Python<'_>) -> Result<bool> {
        run_without_gil(py, || match &mut *self.0.get()?.lock() {
            Target::Plain(sink) => Ok(sink.row_types()?.is_open),
            Target::Transactional(sink) => Ok(sink.row_types()?.is_open),
            Target::Closed => Err(create_closed_error()),
        })
    }

    /// Returns the number of rows, which are acknowledged unless they are part of a transaction.
    fn write(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> Result<u64> {
        // A colstream reader bypasses the C interface, which preserves the kinds of its errors.
        let batches: Box<dyn RecordBatchReader + Send> = if let Ok(reader) = data.cast::<Reader>() {
            Box::new(reader.get().start_read(py)?)
        } else {
            data.extract::<PyRecordBatchReader>()?.into_reader()?
        };
        run_without_gil(py, || match &mut *self.0.get()?.lock() {
            Target::Plain(sink) => Ok(sink.write_all(batches)?),
            // A part of the rows may have been sent, so the transaction must not be committed.
            Target::Transactional(sink) => write_batches(sink, batches).inspect_err(|_| sink.abort()),
            Target::Closed => Err(create_closed_error()),
        })
    }

    /// Aborts an open transaction, and disconnects. In a forked child it does nothing.
    fn close(&self, py: Python<'_>) -> Result<()> {
        let Ok(target) = self.0.get() else { return Ok(()) };
        run_without_gil(py, || {
            if let Target::Transactional(mut sink) = std::mem::replace(&mut *target.lock(), Target::Closed) {
                sink.abort();
            }
            Ok(())
        })
    }
}

fn write_batches(sink: &mut TopicSink, batches: impl RecordBatchReader) -> Result<u64> {
    let mut row_count = 0;
    for batch in batches {
        let batch = batch?;
        sink.write_rows(&batch)?;
        row_count += batch.num_rows() as u64;
    }
    Ok(row_count)
}

fn create_closed_error() -> Failure {
    Failure::new(ErrorKind::InvalidOption, "the stream is closed")
}
