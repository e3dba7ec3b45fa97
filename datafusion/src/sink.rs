//! Writes the result of a query to a topic.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use colstream::{Builder, Sink};
use datafusion::{
    arrow::datatypes::SchemaRef,
    datasource::sink::DataSink,
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    physical_plan::{DisplayAs, DisplayFormatType},
};
use futures_util::TryStreamExt;

use crate::run_blocking;

#[derive(Debug)]
pub(crate) struct TopicDataSink {
    pub(crate) builder: Builder<Sink>,
    pub(crate) schema: SchemaRef,
}

#[async_trait]
impl DataSink for TopicDataSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, mut batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let builder = self.builder.clone();
        let mut sink = run_blocking(|| builder.open()).await?;
        while let Some(batch) = batches.try_next().await? {
            sink = run_blocking(move || sink.write(&batch).map(|()| sink)).await?;
        }
        run_blocking(move || sink.flush()).await
    }
}

impl DisplayAs for TopicDataSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TopicDataSink")
    }
}
