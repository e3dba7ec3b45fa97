//! The calls behind `colstream.spark`.

use std::path::PathBuf;

use colstream::Operation;
use colstream::engine::RateLimits;
use colstream_spark::{Query, Table, select_options};
use pyo3::prelude::*;
use pyo3_arrow::PySchema;

use crate::{
    OptionPairs,
    blocking::run_without_gil,
    error::Result,
    source::{Batches, SourceHandle},
};

#[pyclass(frozen, module = "colstream._native")]
pub(crate) struct SparkTable(Table);

#[pymethods]
impl SparkTable {
    #[new]
    fn new(py: Python<'_>, source: &SourceHandle, json: Option<&str>) -> Result<Self> {
        run_without_gil(py, || {
            let source = source.connect()?;
            Ok(Self(match json {
                Some(json) => Table::from_json(&source, json)?,
                None => Table::new(&source)?,
            }))
        })
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn schema<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(PySchema::new(run_without_gil(py, || Ok(self.0.schema()?))?).into_pyarrow(py)?)
    }

    fn plan_tasks(&self, py: Python<'_>) -> Result<Vec<String>> {
        run_without_gil(py, || Ok(self.0.plan_tasks()?))
    }

    fn read_task(&self, py: Python<'_>, task: &str) -> Result<Batches> {
        run_without_gil(py, || Ok(Batches::new(self.0.read_task(task)?)))
    }
}

#[pyclass(module = "colstream._native")]
pub(crate) struct SparkQuery(Query);

#[pymethods]
impl SparkQuery {
    #[new]
    fn new(table: &SparkTable) -> Result<Self> {
        Ok(Self(Query::new(&table.0)?))
    }

    fn has_rate_limit(&self) -> bool {
        self.0.find_rate_limit_option().is_some()
    }

    fn set_available_now(&mut self) {
        self.0.set_available_now();
    }

    fn plan_end_offset(&mut self, py: Python<'_>, start: &str, is_limited: bool) -> Result<Option<String>> {
        let limits = if is_limited { RateLimits::Apply } else { RateLimits::Ignore };
        run_without_gil(py, || Ok(self.0.plan_end_offset(to_start(start), limits)?))
    }

    fn plan_latest_offset(&mut self, py: Python<'_>) -> Result<String> {
        run_without_gil(py, || Ok(self.0.plan_latest_offset()?))
    }

    fn plan_tasks(&mut self, py: Python<'_>, start: &str, end: &str) -> Result<Vec<String>> {
        run_without_gil(py, || Ok(self.0.plan_tasks(to_start(start), end)?))
    }

    fn commit(&mut self, py: Python<'_>, end: &str) -> Result<()> {
        run_without_gil(py, || Ok(self.0.commit(end)?))
    }
}

/// A Python source's initial offset must be an object, so it is the empty one.
fn to_start(offset: &str) -> Option<&str> {
    (offset != "{}").then_some(offset)
}

#[pyfunction]
pub(crate) fn select_spark_options(properties: OptionPairs, is_write: bool) -> OptionPairs {
    select_options(properties, if is_write { Operation::Write } else { Operation::Read }).into_iter().collect()
}

#[pyfunction]
pub(crate) fn start_options(
    py: Python<'_>,
    checkpoint: PathBuf,
    source: Option<usize>,
) -> Result<Vec<(&'static str, String)>> {
    run_without_gil(py, || Ok(colstream_spark::read_start_options(&checkpoint, source)?))
}
