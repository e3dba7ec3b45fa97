//! A source with a fixed output schema, as a `DataFrame` has it.

use arrow_array::RecordBatch;
use arrow_schema::{Fields, SchemaRef};
use colstream::{Predicate, Reader, Result, ScanRequest, Source};
use colstream_engine::{Scanner, SchemaSnapshot, bail};
use serde::{Deserialize, Serialize};

use crate::{
    cast_batch, cast_schema,
    json::{from_json, to_json},
    projection::{list_paths, select_columns},
    spark_schema::parse_spark_schema,
    task::Task,
};

/// A source with a fixed output schema.
#[derive(Debug, Clone)]
pub struct Table {
    pub(crate) scanner: Scanner,
    state: TableState,
}

/// What an executor needs in addition to the options.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableState {
    snapshot: SchemaSnapshot,
    request: ScanRequest,
    /// The JSON of the `StructType` that a query reads, unless it reads the whole output schema.
    read_schema: Option<String>,
}

impl Table {
    /// Fixes the current output schema of `source`.
    pub fn new(source: &Source) -> Result<Self> {
        let scanner = source.scanner().clone();
        if scanner.config().limit.is_some() {
            bail!(InvalidOption, "`limit` would apply to each task; use the DataFrame's own `limit`");
        }
        let state =
            TableState { snapshot: scanner.resolve_snapshot()?, request: ScanRequest::default(), read_schema: None };
        Ok(Self { scanner, state })
    }

    /// Restores the result of [`Self::to_json`], on a `source` with the same configuration.
    pub fn from_json(source: &Source, json: &str) -> Result<Self> {
        Ok(Self { scanner: source.scanner().clone(), state: from_json(json)? })
    }

    /// Serializes the resolved schemas and the pushed operations. The result contains no secret.
    pub fn to_json(&self) -> String {
        to_json(&self.state)
    }

    /// Returns the whole output schema, in Spark's types.
    pub fn schema(&self) -> Result<SchemaRef> {
        cast_schema(&*self.scanner.get_output_schema(&self.state.snapshot)?)
    }

    /// Fails unless the output schema has every field of `spark_schema`, the JSON of a `StructType`, with the same type.
    pub fn check_schema(&self, spark_schema: &str) -> Result<()> {
        list_paths(&parse_spark_schema(spark_schema)?, self.schema()?.fields())?;
        Ok(())
    }

    /// Makes the tasks decode and return only the fields of `spark_schema`, which [`Self::check_schema`] accepts.
    pub fn push_projection(&mut self, spark_schema: &str) -> Result<()> {
        let required = parse_spark_schema(spark_schema)?;
        let schema = self.schema()?;
        self.state.request.projection = None;
        self.state.read_schema = None;
        if required != *schema.fields() {
            let paths = list_paths(&required, schema.fields())?;
            // A path can be ambiguous, since a name may contain a dot. Every field is decoded then.
            if self.check_paths(&paths, &required).is_ok() {
                self.state.request.projection = Some(paths);
            }
            self.state.read_schema = Some(spark_schema.to_owned());
        }
        Ok(())
    }

    /// Makes the tasks of a bounded read return only rows that satisfy `predicates`, and each at most `limit` rows.
    pub fn push_predicates(&mut self, predicates: Vec<Predicate>, limit: Option<u64>) {
        let mut request = ScanRequest::from_predicates(predicates);
        request.projection = self.state.request.projection.take();
        request.limit = limit;
        self.state.request = request;
    }

    /// Returns the tasks of a bounded read, one for each split. Each resolves `latest` again when it is read.
    pub fn plan_tasks(&self) -> Result<Vec<String>> {
        let TableState { snapshot, request, .. } = &self.state;
        let ranges = self.scanner.resolve_listed_ranges(&self.scanner.list_selected()?)?;
        let splits = self.scanner.apply_request(snapshot.clone(), ranges, request)?.splits;
        Ok(Task::from_bounded_splits(&self.scanner, splits).iter().map(to_json).collect())
    }

    /// Returns the rows of `task`.
    pub fn read_task(&self, task: &str) -> Result<TaskReader> {
        let TableState { snapshot, request, read_schema } = &self.state;
        let splits = from_json::<Task>(task)?.resolve_splits(&self.scanner, request)?;
        let plan = self.scanner.apply_request(snapshot.clone(), splits, request)?;
        // An executor keeps its source between tasks and queries, so its cached schemas may have been replaced.
        self.scanner.refresh_schema_caches(&plan.splits)?;
        Ok(TaskReader {
            reader: self.scanner.read_plan(plan)?,
            required_fields: read_schema.as_deref().map(parse_spark_schema).transpose()?,
        })
    }

    /// Fails unless the projection `paths` gives all of the `required` fields.
    fn check_paths(&self, paths: &[String], required: &Fields) -> Result<()> {
        let request = ScanRequest::default().with_projection(paths);
        let plan = self.scanner.apply_request(self.state.snapshot.clone(), Vec::new(), &request)?;
        list_paths(required, cast_schema(&*self.scanner.get_output_schema(&plan.snapshot)?)?.fields())?;
        Ok(())
    }
}

/// The record batches of one task, in Spark's types.
#[derive(Debug)]
pub struct TaskReader {
    reader: Reader,
    required_fields: Option<Fields>,
}

impl TaskReader {
    /// Returns the total size of the keys and values of the messages that have been read.
    pub fn byte_count(&self) -> u64 {
        self.reader.byte_count()
    }

    fn read_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(batch) = self.reader.next_batch()? else {
            if self.reader.dropped_count() > 0 {
                tracing::warn!("{} malformed messages were dropped", self.reader.dropped_count());
            }
            return Ok(None);
        };
        let batch = cast_batch(&batch)?;
        match &self.required_fields {
            Some(fields) => select_columns(batch, fields).map(Some),
            None => Ok(Some(batch)),
        }
    }
}

impl Iterator for TaskReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_batch().transpose()
    }
}
