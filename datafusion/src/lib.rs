#![doc = include_str!("../README.md")]

mod filter;
mod provider;
mod scan;
mod sink;
mod sql;

pub use colstream;
pub use datafusion;
use datafusion::error::DataFusionError;
pub use futures_util;
pub use provider::TopicProvider;
pub use sql::{create_context, plan_sql};

/// The [`colstream::Error`] stays the source of the result.
fn convert_error(error: colstream::Error) -> DataFusionError {
    DataFusionError::External(error.into())
}

/// Runs a blocking call of colstream without blocking the runtime.
async fn run_blocking<T: Send + 'static>(
    call: impl FnOnce() -> colstream::Result<T> + Send + 'static,
) -> datafusion::error::Result<T> {
    let result = tokio::task::spawn_blocking(call).await;
    result.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?.map_err(convert_error)
}
