//! A source as a table of a query engine: its columns are fixed, and each scan reads up to the current end.

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::SchemaRef;

use crate::{
    AsyncStream, Expression, Plan, Pushdown, Reader, Result, ScanRequest, Scanner, SchemaSnapshot, Stop, bail,
};

/// A source with a fixed output schema.
#[derive(Debug, Clone)]
pub struct TopicTable {
    scanner: Scanner,
    snapshot: SchemaSnapshot,
    schema: SchemaRef,
}

/// A planned scan of a [`TopicTable`].
#[derive(Debug, Clone)]
pub struct TableScan {
    scanner: Scanner,
    plan: Plan,
    schema: SchemaRef,
}

impl TopicTable {
    /// Fixes the current output schema of `scanner`.
    pub fn new(scanner: &Scanner) -> Result<Self> {
        if scanner.config.limit.is_some() {
            bail!(InvalidOption, "`limit` would apply before the query's filters; use the query's own limit");
        }
        scanner.check_bounded_config()?;
        let snapshot = scanner.resolve_snapshot()?;
        Ok(Self { schema: scanner.get_output_schema(&snapshot)?, scanner: scanner.clone(), snapshot })
    }

    /// Returns its columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Returns the predicates that `filter` implies, or `None` if a scan cannot use it.
    pub fn translate_filter(&self, filter: &Expression) -> Option<Pushdown> {
        filter.translate(self.scanner.layout())
    }

    /// Plans a scan of the columns at the indexes `projection`. It returns every row that satisfies `filters`, and others
    /// unless their translations are exact.
    pub fn plan_scan(
        &self,
        projection: Option<&[usize]>,
        filters: &[Expression],
        limit: Option<u64>,
    ) -> Result<TableScan> {
        let pushdowns = filters.iter().filter_map(|filter| self.translate_filter(filter));
        let mut request = ScanRequest::from_predicates(pushdowns.flat_map(|pushdown| pushdown.predicates));
        request.limit = limit;
        let mut schema = self.schema();
        if let Some(indexes) = projection {
            schema = schema.project(indexes)?.into();
            request.projection = self.find_projection(&schema);
        }
        let ranges = self.scanner.resolve_listed_ranges(&self.scanner.list_selected()?)?;
        let plan = self.scanner.apply_request(self.snapshot.clone(), ranges, &request)?;
        self.scanner.refresh_schema_caches(&plan.splits)?;
        Ok(TableScan { scanner: self.scanner.clone(), plan, schema })
    }

    /// Returns the paths that give the columns of `schema`. A name with a dot can be ambiguous, and all are decoded then.
    fn find_projection(&self, schema: &SchemaRef) -> Option<Vec<String>> {
        let request = ScanRequest::default().with_projection(schema.fields().iter().map(|field| field.name()));
        let plan = self.scanner.apply_request(self.snapshot.clone(), Vec::new(), &request).ok()?;
        let empty = RecordBatch::new_empty(self.scanner.get_output_schema(&plan.snapshot).ok()?);
        select_columns(&empty, schema).ok().and(request.projection)
    }
}

impl TableScan {
    /// Returns the requested columns.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Returns its plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Returns a scan for each split. Each has the whole limit.
    pub fn divide_by_split(&self) -> Vec<Self> {
        let create_plan =
            |split| Plan { snapshot: self.plan.snapshot.clone(), splits: vec![split], limit: self.plan.limit };
        let create_scan = |plan| Self { scanner: self.scanner.clone(), plan, schema: self.schema() };
        self.plan.splits.iter().cloned().map(create_plan).map(create_scan).collect()
    }

    /// Returns the batches, which have exactly the requested columns.
    pub fn read(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let mut reader = Reader::new(self.scanner.clone(), self.plan.clone())?;
        let schema = self.schema();
        Ok(std::iter::from_fn(move || {
            let batch = reader.next_batch().transpose();
            if batch.is_none() && reader.dropped_count() > 0 {
                tracing::warn!("{} malformed messages were dropped", reader.dropped_count());
            }
            Some(batch?.and_then(|batch| select_columns(&batch, &schema)))
        })
        .fuse())
    }

    /// Runs [`Self::read`] on another thread.
    pub fn read_async(&self) -> AsyncStream<RecordBatch> {
        let scan = self.clone();
        self.scanner.spawn_iterator(move |scanner| scan.with_stop(scanner.stop.clone()).read())
    }

    fn with_stop(self, stop: Stop) -> Self {
        Self { scanner: self.scanner.with_stop(stop), ..self }
    }
}

fn select_columns(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = Vec::with_capacity(schema.fields().len());
    for (index, field) in schema.fields().iter().enumerate() {
        // The order is usually the same, which keeps a wide schema linear.
        let is_same_index = batch.schema_ref().fields().get(index).is_some_and(|other| other.name() == field.name());
        columns
            .push(batch.column(if is_same_index { index } else { batch.schema_ref().index_of(field.name())? }).clone());
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
