//! The `TableProvider`.

use std::{fmt::Display, sync::Arc};

use async_trait::async_trait;
use colstream::{Builder, Operation, Sink, Source, retain_options_for_operation, schema::Options};
use colstream_engine::{BrokerKind, TopicTable};
use datafusion::{
    arrow::datatypes::SchemaRef,
    catalog::{Session, TableProvider},
    common::{not_impl_err, plan_err},
    datasource::sink::DataSinkExec,
    error::Result,
    logical_expr::{Expr, TableProviderFilterPushDown, TableType, dml::InsertOp},
    physical_plan::ExecutionPlan,
};

use crate::{convert_error, filter::convert_filter, run_blocking, scan::create_execution_plan, sink::TopicDataSink};

/// Topics as a table. Its columns are fixed when it is opened, and each query reads up to the current end.
#[derive(Debug, Clone)]
pub struct TopicProvider {
    schema: SchemaRef,
    table: Option<TopicTable>,
    sink: Option<Builder<Sink>>,
}

impl TopicProvider {
    /// Opens a table for reads and writes. `options` has those of both, including the topic.
    pub async fn open<K: Into<String>, V: Display>(
        url: &str,
        options: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let mut options: Options = options.into_iter().map(|(name, value)| (name, value.to_string())).collect();
        let sink = create_sink_builder(url, options.clone())?;
        retain_options_for_operation(&mut options, Operation::Read);
        let source = Source::builder(url).with_options(options);
        Ok(Self::from_source(run_blocking(|| source.open()).await?).await?.with_sink(sink))
    }

    /// Opens a table that only reads, unless [`Self::with_sink`] is called.
    pub async fn from_source(source: Source) -> Result<Self> {
        let table = run_blocking(move || TopicTable::new(source.scanner())).await?;
        Ok(Self { schema: table.schema(), table: Some(table), sink: None })
    }

    /// Creates a table that only accepts rows of `schema`, for a topic that may not exist or have a schema yet.
    pub fn from_sink(sink: Builder<Sink>, schema: SchemaRef) -> Self {
        Self { schema, table: None, sink: Some(sink) }
    }

    /// Sets where inserted rows go.
    #[must_use]
    pub fn with_sink(self, sink: Builder<Sink>) -> Self {
        Self { sink: Some(sink), ..self }
    }
}

pub(crate) fn create_sink_builder(url: &str, mut options: Options) -> Result<Builder<Sink>> {
    retain_options_for_operation(&mut options, Operation::Write);
    let mut builder = Sink::builder(url);
    if builder.broker_kind().map_err(convert_error)? == BrokerKind::Kafka {
        builder = builder.with_option("layout", "auto");
    }
    Ok(builder.with_options(options))
}

#[async_trait]
impl TableProvider for TopicProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let classify = |filter: &&Expr| match self
            .table
            .as_ref()
            .and_then(|table| table.translate_filter(&convert_filter(filter, &self.schema)))
        {
            Some(pushdown) if pushdown.is_exact => TableProviderFilterPushDown::Exact,
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(classify).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(table) = self.table.clone() else { return plan_err!("this table was created only for writing") };
        let projection = projection.map(<[usize]>::to_vec);
        let filters: Vec<_> = filters.iter().map(|filter| convert_filter(filter, &self.schema)).collect();
        let limit = limit.map(|row_count| row_count as u64);
        create_execution_plan(&run_blocking(move || table.plan_scan(projection.as_deref(), &filters, limit)).await?)
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(builder) = self.sink.clone() else { return plan_err!("this table was opened only for reading") };
        if operation != InsertOp::Append {
            return not_impl_err!("a topic can only be appended to; use INSERT INTO");
        }
        let sink = TopicDataSink { builder, schema: input.schema() };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}
