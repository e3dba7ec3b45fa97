//! A source as a table with pushdown, for `colstream.scan`.

use colstream::{
    ErrorKind,
    engine::{Expression, TopicTable},
};
use pyo3::prelude::*;
use pyo3_arrow::PySchema;

use crate::{
    blocking::run_without_gil,
    error::{Failure, Result},
    process_local::ProcessLocal,
    source::{Batches, SourceHandle},
};

#[pyclass(frozen, module = "colstream._native")]
pub(crate) struct Table(ProcessLocal<TopicTable>);

#[pymethods]
impl Table {
    #[new]
    fn new(py: Python<'_>, source: &SourceHandle) -> Result<Self> {
        run_without_gil(py, || Ok(Self(ProcessLocal::new(TopicTable::new(source.connect()?.scanner())?))))
    }

    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(PySchema::new(self.0.get()?.schema()).into_pyarrow(py)?)
    }

    /// Returns at least the rows that satisfy `filter`, the JSON of an expression.
    fn scan(
        &self,
        py: Python<'_>,
        projection: Option<Vec<usize>>,
        filter: &str,
        limit: Option<u64>,
    ) -> Result<Batches> {
        let filter: Expression =
            serde_json::from_str(filter).map_err(|error| Failure::new(ErrorKind::Internal, error))?;
        run_without_gil(py, || {
            Ok(Batches::new(self.0.get()?.plan_scan(projection.as_deref(), &[filter], limit)?.read()?))
        })
    }
}
