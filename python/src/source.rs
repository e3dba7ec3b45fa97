//! Bounded reads and subscriptions.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use colstream::{Builder, Plan, Subscriptions};
use parking_lot::Mutex;
use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*, types::PyCapsule};
use pyo3_arrow::PySchema;

use crate::{
    OptionPairs, arrow,
    blocking::{create_signal_stop, run_without_gil},
    error::{Failure, Result},
    process_local::ProcessLocal,
    stream::revoke_commits,
};

pub(crate) fn configure_builder<T>(builder: Builder<T>, options: OptionPairs) -> Builder<T> {
    builder.with_options(options).with_stop(create_signal_stop())
}

#[pyclass(frozen, module = "colstream._native")]
#[derive(Clone)]
pub(crate) struct SourceHandle(Arc<Connection>);

/// An open source, with the URL and the options that a forked child needs to reopen it.
struct Connection {
    source: ProcessLocal<colstream::Source>,
    url: String,
    options: OptionPairs,
}

fn open_source(url: &str, options: &OptionPairs) -> Result<colstream::Source> {
    Ok(configure_builder(colstream::Source::builder(url), options.clone()).open()?)
}

impl SourceHandle {
    /// Returns the open source, or a new one in a forked child. Call it within [`run_without_gil`].
    pub(crate) fn connect(&self) -> Result<colstream::Source> {
        self.0.source.get().cloned().or_else(|_| open_source(&self.0.url, &self.0.options))
    }
}

#[pymethods]
impl SourceHandle {
    #[new]
    fn new(py: Python<'_>, url: String, options: OptionPairs) -> Result<Self> {
        let source = ProcessLocal::new(run_without_gil(py, || open_source(&url, &options))?);
        Ok(Self(Arc::new(Connection { source, url, options })))
    }

    fn topics(&self, py: Python<'_>) -> Result<Vec<(String, usize)>> {
        run_without_gil(py, || {
            Ok(self.connect()?.topics()?.into_iter().map(|topic| (topic.name, topic.partitions)).collect())
        })
    }

    fn describe(&self, py: Python<'_>) -> Result<String> {
        run_without_gil(py, || Ok(serde_json::json!(self.connect()?.describe()?).to_string()))
    }
}

/// A planned read. It fetches nothing until it is consumed, and returns the same rows each time.
#[pyclass(frozen, subclass, module = "colstream._native")]
pub(crate) struct Reader {
    source: SourceHandle,
    plan: Plan,
    schema: SchemaRef,
    dropped: Arc<Mutex<u64>>,
}

impl Reader {
    pub(crate) fn start_read(&self, py: Python<'_>) -> Result<colstream::Reader> {
        run_without_gil(py, || Ok(self.source.connect()?.read_plan(self.plan.clone())?))
    }

    fn create_batch_iterator(&self, py: Python<'_>) -> Result<Batches> {
        let mut reader = self.start_read(py)?;
        let dropped = self.dropped.clone();
        Ok(Batches::new(std::iter::from_fn(move || {
            let batch = reader.next_batch().transpose();
            *dropped.lock() = reader.dropped_count();
            batch
        })))
    }
}

#[pymethods]
impl Reader {
    #[new]
    fn new(py: Python<'_>, handle: &SourceHandle) -> Result<Self> {
        run_without_gil(py, || {
            let source = handle.connect()?;
            let plan = source.plan()?;
            Ok(Self { schema: source.get_plan_schema(&plan)?, source: handle.clone(), plan, dropped: Arc::default() })
        })
    }

    /// The topics that have messages in the range.
    #[getter]
    fn topics(&self) -> BTreeSet<&str> {
        self.plan.splits.iter().map(|split| &*split.partition.topic).collect()
    }

    /// The number of Kafka offsets in the range, which is at least that of its messages. It is `None` on Pulsar.
    #[getter]
    fn offset_count(&self) -> Option<u64> {
        self.plan.count_offsets()
    }

    /// Returns the first `n` rows as a `pyarrow.Table`, and fetches few others.
    #[pyo3(signature = (n = 5))]
    fn head<'py>(&self, py: Python<'py>, n: u64) -> Result<Bound<'py, PyAny>> {
        let mut plan = self.plan.clone();
        plan.limit = Some(n.min(plan.limit.unwrap_or(n)));
        let batches = run_without_gil(py, || {
            Ok(self.source.connect()?.read_plan(plan)?.collect::<std::result::Result<_, _>>()?)
        })?;
        Ok(arrow::create_table(py, &self.schema, batches)?)
    }

    /// The output schema, as a `pyarrow.Schema`.
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        PySchema::new(self.schema.clone()).into_pyarrow(py)
    }

    /// The number of malformed messages that `mode="DROPMALFORMED"` dropped in the last iteration.
    #[getter]
    fn dropped(&self) -> u64 {
        *self.dropped.lock()
    }

    /// Reads all rows into a `pyarrow.Table`.
    fn read_all<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let batches = self.create_batch_iterator(py)?;
        let batches =
            run_without_gil(py, || Ok(batches.0.get()?.lock().by_ref().collect::<colstream::Result<_>>()?))?;
        Ok(arrow::create_table(py, &self.schema, batches)?)
    }

    fn __iter__(&self, py: Python<'_>) -> Result<Batches> {
        self.create_batch_iterator(py)
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(pyo3_arrow::ffi::to_schema_pycapsule(py, self.schema.as_ref())?)
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> Result<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = self.create_batch_iterator(py)?;
        let next =
            move |py: Python<'_>| batches.next(py).map_err(|failure| format_stream_error(py, failure)).transpose();
        // The consumer may call with the GIL or without it, on any thread.
        let shutdown_error = || Some(Err("Python is shutting down".to_owned()));
        Ok(arrow::create_stream_capsule(
            py,
            &self.schema,
            std::iter::from_fn(move || Python::try_attach(&next).unwrap_or_else(shutdown_error)),
        )?)
    }
}

/// The C interface passes errors only as strings, so `KeyboardInterrupt` is scheduled again for after the consumer returns.
fn format_stream_error(py: Python<'_>, failure: Failure) -> String {
    let error = PyErr::from(failure);
    let text = error.to_string();
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        let _ = py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main"));
    }
    text
}

/// An iterator of `pyarrow.RecordBatch`.
#[pyclass(frozen, module = "colstream._native")]
pub(crate) struct Batches(ProcessLocal<Mutex<BatchIterator>>);

type BatchIterator = Box<dyn Iterator<Item = colstream::Result<RecordBatch>> + Send>;

impl Batches {
    /// After an error, every later call returns it again, so that an interrupted read never appears complete.
    pub(crate) fn new(mut batches: impl Iterator<Item = colstream::Result<RecordBatch>> + Send + 'static) -> Self {
        let mut failure = None;
        Self(ProcessLocal::new(Mutex::new(Box::new(std::iter::from_fn(move || {
            let next = failure.clone().map(Err).or_else(|| batches.next())?;
            Some(next.inspect_err(|error| failure = Some(error.clone())))
        })))))
    }

    fn next(&self, py: Python<'_>) -> Result<Option<RecordBatch>> {
        run_without_gil(py, || Ok(self.0.get()?.lock().next().transpose()?))
    }
}

#[pymethods]
impl Batches {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> Result<Option<Bound<'py, PyAny>>> {
        Ok(self.next(py)?.map(|batch| pyo3_arrow::PyRecordBatch::new(batch).into_pyarrow(py)).transpose()?)
    }
}

#[pyfunction]
pub(crate) fn release(
    py: Python<'_>,
    url: &str,
    options: OptionPairs,
    checkpoint: Option<PathBuf>,
    subscription: Option<String>,
) -> Result<Vec<String>> {
    run_without_gil(py, || {
        let subscriptions = configure_builder(Subscriptions::builder(url), options).open()?;
        Ok(match (checkpoint, subscription) {
            (Some(directory), _) => {
                revoke_commits(&directory);
                colstream_jobs::release_checkpoint(&subscriptions, &directory)?
            }
            (None, Some(name)) => subscriptions.release(&name).map(|()| vec![name])?,
            (None, None) => subscriptions.list()?,
        })
    })
}

#[pyfunction]
pub(crate) fn pulsar_offsets(ids: Vec<(String, Vec<u8>)>) -> String {
    colstream::pulsar_offsets(ids)
}
