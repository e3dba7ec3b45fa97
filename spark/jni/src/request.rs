//! Runs the requests that Java sends as JSON.

use std::collections::BTreeMap;

use colstream::engine::Expression;
use colstream::{Error, ErrorKind, Result, Subscriptions, schema::to_json};
use colstream_engine::RateLimits;
use colstream_spark::{Query, Table, WriteDefaults, find_origin, release_offsets};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    config::Config,
    exports::create_interrupt_stop,
    handles::{QUERIES, READERS, Reader, WRITERS, Writer},
    source_pool::PooledSource,
};

/// A `table` is the result of [`Table::to_json`], and a schema is the JSON of a `StructType`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Request {
    ResolveTable { config: Config },
    CheckOptions { config: Config, is_stream: bool },
    TranslateFilters { config: Config, filters: Vec<Expression> },
    PlanScan(ScanDescription),
    PlanTasks { config: Config, table: String },
    OpenReader { config: Config, table: String, task: String },
    GetByteCount { handle: i64 },
    OpenWriter { config: Config, schema: String, has_pulsar_spark_defaults: bool },
    Flush { handle: i64 },
    OpenQuery { config: Config, table: String, files: BTreeMap<String, String> },
    HasRateLimit { handle: i64 },
    SetAvailableNow { handle: i64 },
    PlanEndOffset { handle: i64, start: Option<String>, is_limited: bool },
    PlanMicroBatch { handle: i64, start: Option<String>, end: String },
    MeasureLag { handle: i64, consumed: String },
    Commit { handle: i64, end: String },
    Close { handle: i64 },
    FindOrigin { offsets: String },
    Release { url: String, offsets: Vec<String>, options: BTreeMap<String, String> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScanDescription {
    config: Config,
    /// `None` if the schemas have not been resolved for `config`.
    table: Option<String>,
    table_schema: String,
    read_schema: String,
    filters: Vec<Expression>,
    limit: Option<u64>,
}

pub(crate) fn handle_request(json: &str) -> Result<String> {
    // The error omits serde's message, which could quote a secret.
    let request = serde_json::from_str(json).map_err(|error| {
        Error::new(ErrorKind::Internal, format_args!("the jar's request is invalid at column {}", error.column()))
    })?;
    Ok(run_request(request)?.to_string())
}

fn run_request(request: Request) -> Result<Value> {
    Ok(match request {
        Request::ResolveTable { config } => {
            let pooled = PooledSource::acquire(config)?;
            let table = Table::new(&pooled.source)?;
            json!({ "table": table.to_json(), "schema": to_json(&*table.schema()?) })
        }
        Request::CheckOptions { config, is_stream } => {
            let pooled = PooledSource::acquire(config)?;
            let scanner = pooled.source.scanner();
            if is_stream {
                scanner.check_stream_config()?;
            } else {
                scanner.check_bounded_config()?;
            }
            Value::Null
        }
        Request::TranslateFilters { config, filters } => {
            let pooled = PooledSource::acquire(config)?;
            let layout = pooled.source.scanner().layout();
            filters.iter().map(|filter| json!(filter.translate(layout).map(|pushdown| pushdown.is_exact))).collect()
        }
        Request::PlanScan(scan) => plan_scan(scan)?.into(),
        Request::PlanTasks { config, table } => {
            let pooled = PooledSource::acquire(config)?;
            Table::from_json(&pooled.source, &table)?.plan_tasks()?.into()
        }
        Request::OpenReader { config, table, task } => {
            let pooled = PooledSource::acquire(config)?;
            let batches = Table::from_json(&pooled.source, &table)?.read_task(&task)?;
            READERS.insert(Reader::new(batches, pooled)).into()
        }
        Request::GetByteCount { handle } => READERS.get(handle)?.lock().batches.byte_count().into(),
        Request::OpenWriter { config, schema, has_pulsar_spark_defaults } => {
            let stop = create_interrupt_stop();
            let defaults =
                if has_pulsar_spark_defaults { WriteDefaults::PulsarSpark } else { WriteDefaults::Colstream };
            WRITERS.insert(Writer { writer: config.open_writer(&schema, defaults, stop.clone())?, stop }).into()
        }
        Request::Flush { handle } => WRITERS.get(handle)?.lock().writer.flush()?.into(),
        Request::OpenQuery { config, table, files } => {
            let table = Table::from_json(&config.open_source()?, &table)?;
            QUERIES.insert(Query::new(&table)?.with_files(files)?).into()
        }
        Request::HasRateLimit { handle } => QUERIES.get(handle)?.lock().find_rate_limit_option().is_some().into(),
        Request::SetAvailableNow { handle } => {
            QUERIES.get(handle)?.lock().set_available_now();
            Value::Null
        }
        Request::PlanEndOffset { handle, start, is_limited } => {
            let limits = if is_limited { RateLimits::Apply } else { RateLimits::Ignore };
            let query = QUERIES.get(handle)?;
            let mut query = query.lock();
            let end = query.plan_end_offset(start.as_deref(), limits)?;
            json!({ "end": end, "available": query.get_available_offset(), "files": query.take_file_updates() })
        }
        Request::PlanMicroBatch { handle, start, end } => {
            QUERIES.get(handle)?.lock().plan_tasks(start.as_deref(), &end)?.into()
        }
        Request::MeasureLag { handle, consumed } => QUERIES.get(handle)?.lock().measure_lag(&consumed)?.into(),
        Request::Commit { handle, end } => QUERIES.get(handle)?.lock().commit(&end)?.into(),
        Request::Close { handle } => {
            drop((READERS.remove(handle), WRITERS.remove(handle), QUERIES.remove(handle)));
            Value::Null
        }
        Request::FindOrigin { offsets } => find_origin(&offsets)?.into(),
        Request::Release { url, offsets, options } => {
            let builder = Subscriptions::builder(&url).with_options(options).with_stop(create_interrupt_stop());
            release_offsets(&builder.open()?, &offsets)?.into()
        }
    })
}

fn plan_scan(scan: ScanDescription) -> Result<String> {
    let pooled = PooledSource::acquire(scan.config)?;
    let mut table = match scan.table {
        Some(json) => Table::from_json(&pooled.source, &json)?,
        None => Table::new(&pooled.source)?,
    };
    table.check_schema(&scan.table_schema)?;
    table.push_projection(&scan.read_schema)?;
    let pushdowns = scan.filters.iter().filter_map(|filter| filter.translate(pooled.source.scanner().layout()));
    table.push_predicates(pushdowns.flat_map(|pushdown| pushdown.predicates).collect(), scan.limit);
    Ok(table.to_json())
}
