//! Exports batches and schemas to Python through the Arrow C interfaces, without copying.

use std::sync::Arc;

use arrow_array::{Array, ArrayIterator, ArrayRef, LargeBinaryArray, RecordBatch, StructArray, ffi::FFI_ArrowArray};
use arrow_schema::{ArrowError, Field, FieldRef, Schema, SchemaRef};
use parking_lot::Mutex;
use pyo3::{intern, prelude::*, sync::PyOnceLock, types::PyCapsule};
use pyo3_arrow::ffi::to_stream_pycapsule;

/// Exports `batches` as an Arrow C stream. Callers ignore `requested_schema`, since a cast could lose values.
pub(crate) fn create_stream_capsule<'py>(
    py: Python<'py>,
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch, String>> + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    let arrays = batches.map(|batch| match batch {
        Ok(batch) => Ok(Arc::new(StructArray::from(batch)) as ArrayRef),
        // The interface's errors are C strings.
        Err(message) => Err(ArrowError::ExternalError(message.replace('\0', "\\0").into())),
    });
    Ok(to_stream_pycapsule(py, Box::new(ArrayIterator::new(arrays, create_row_field(schema))), None)?)
}

fn create_row_field(schema: &Schema) -> FieldRef {
    Field::new_struct("", schema.fields().clone(), false).with_metadata(schema.metadata().clone()).into()
}

/// Creates `pyarrow.Table`s. Exporting a schema takes longer than decoding a few messages, so it keeps the last one.
#[derive(Default)]
pub(crate) struct TableFactory(Mutex<Option<Arc<ExportedSchema>>>);

/// A schema and its `pyarrow.Schema`.
type ExportedSchema = (SchemaRef, Py<PyAny>);

impl TableFactory {
    pub(crate) fn create_table<'py>(
        &self,
        py: Python<'py>,
        schema: &SchemaRef,
        batches: Vec<RecordBatch>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static TABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static BATCH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        // No lock is held during a call into Python, which may switch threads.
        let cached = self.0.lock().clone().filter(|cached| cached.0 == *schema);
        let Some(cached) = cached else {
            let table = create_table(py, schema, batches)?;
            let exported = Arc::new((schema.clone(), table.getattr(intern!(py, "schema"))?.unbind()));
            let _previous = self.0.lock().replace(exported);
            return Ok(table);
        };
        let (class, columns) = (BATCH.import(py, "pyarrow", "RecordBatch")?, cached.1.bind(py));
        let batches = batches.into_iter().map(|batch| import_array(class, &StructArray::from(batch), columns));
        let batches = batches.collect::<PyResult<Vec<_>>>()?;
        TABLE.import(py, "pyarrow", "Table")?.call_method1(intern!(py, "from_batches"), (batches, columns))
    }
}

/// Creates a `pyarrow.Table`.
pub(crate) fn create_table<'py>(
    py: Python<'py>,
    schema: &Schema,
    batches: Vec<RecordBatch>,
) -> PyResult<Bound<'py, PyAny>> {
    static READER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let chunks = batches.into_iter().map(|batch| Arc::new(StructArray::from(batch)) as ArrayRef).collect();
    let rows = Chunks { field: create_row_field(schema), chunks };
    let reader =
        READER.import(py, "pyarrow", "RecordBatchReader")?.call_method1(intern!(py, "from_stream"), (rows,))?;
    reader.call_method0(intern!(py, "read_all"))
}

/// Moves `data` into an instance of pyarrow's `class`. `data_type` is its pyarrow type or schema.
fn import_array<'py>(
    class: &Bound<'py, PyAny>,
    data: &dyn Array,
    data_type: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let mut array = FFI_ArrowArray::new(&data.to_data());
    class.call_method1(intern!(class.py(), "_import_from_c"), ((&raw mut array).expose_provenance(), data_type))
}

/// Creates a `pyarrow.ChunkedArray` of messages.
pub(crate) fn create_message_column<'py>(py: Python<'py>, chunks: &[LargeBinaryArray]) -> PyResult<Bound<'py, PyAny>> {
    static ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static CHUNKED_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static DATA_TYPE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let create_type = || py.import("pyarrow")?.call_method0("large_binary").map(Bound::unbind);
    let (class, data_type) =
        (ARRAY.import(py, "pyarrow", "Array")?, DATA_TYPE.get_or_try_init(py, create_type)?.bind(py));
    let chunks = chunks.iter().map(|chunk| import_array(class, chunk, data_type)).collect::<PyResult<Vec<_>>>()?;
    CHUNKED_ARRAY.import(py, "pyarrow", "chunked_array")?.call1((chunks, data_type))
}

#[pyclass(frozen)]
struct Chunks {
    field: FieldRef,
    chunks: Vec<ArrayRef>,
}

#[pymethods]
impl Chunks {
    #[pyo3(signature = (_requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        _requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let arrays = ArrayIterator::new(self.chunks.clone().into_iter().map(Ok), self.field.clone());
        Ok(to_stream_pycapsule(py, Box::new(arrays), None)?)
    }
}
