//! Jobs that run entirely in Rust, and their lag.

use std::path::PathBuf;

use colstream::{Sink, Source, TopicCopy};
use colstream_files::RowFormat;
use colstream_jobs::{Job, measure_checkpoint_lag, take_directory_options};
use colstream_schema::Options;
use pyo3::prelude::*;

use crate::{OptionPairs, blocking::run_without_gil, error::Result, source::configure_builder, stream::revoke_commits};

/// A URL and its options.
type Endpoint = (String, OptionPairs);

fn create_job(checkpoint: Option<PathBuf>, follows: bool) -> Job {
    if let Some(checkpoint) = &checkpoint {
        revoke_commits(checkpoint);
    }
    Job { checkpoint, follows }
}

#[pyfunction]
pub(crate) fn copy(
    py: Python<'_>,
    source: Endpoint,
    target: Endpoint,
    checkpoint: Option<PathBuf>,
    follows: bool,
) -> Result<u64> {
    run_without_gil(py, || {
        let target = configure_builder(Sink::builder(&target.0), target.1);
        let copy = TopicCopy::new(configure_builder(Source::builder(&source.0), source.1), target)?;
        Ok(create_job(checkpoint, follows).copy_topic(&copy, |_| {})?)
    })
}

#[pyfunction]
pub(crate) fn copy_to_directory(
    py: Python<'_>,
    source: Endpoint,
    directory: PathBuf,
    checkpoint: PathBuf,
    follows: bool,
) -> Result<u64> {
    run_without_gil(py, || {
        let mut options = Options::from_iter(source.1);
        let format = options.take_choice("to", &RowFormat::NAMES[1..])?.unwrap_or(RowFormat::Parquet);
        let sink_options = take_directory_options(&mut options, format)?;
        let source = configure_builder(Source::builder(&source.0), options.into_iter().collect()).open()?;
        Ok(create_job(Some(checkpoint), follows).write_directory(&source, &directory, &sink_options, |_| {})?)
    })
}

#[pyfunction]
pub(crate) fn measure_lag(
    py: Python<'_>,
    source: Endpoint,
    checkpoint: Option<PathBuf>,
    group: &str,
) -> Result<String> {
    run_without_gil(py, || {
        let builder = configure_builder(Source::builder(&source.0), source.1);
        let report = match checkpoint {
            Some(checkpoint) => measure_checkpoint_lag(builder, &checkpoint)?,
            None => builder.open()?.scanner().measure_group_lag(group)?,
        };
        Ok(serde_json::json!(report).to_string())
    })
}
