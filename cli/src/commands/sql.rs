//! `colstream sql`.

use crate::{
    arguments::Sql,
    failure::{Failure, Result},
};

#[cfg(not(feature = "sql"))]
pub(crate) fn run(_: &Sql) -> Result {
    Err(Failure::usage(
        "this build has no `sql`; install colstream with `cargo install --locked --path cli --features sql`",
    ))
}

#[cfg(feature = "sql")]
pub(crate) fn run(arguments: &Sql) -> Result {
    use colstream_datafusion::{create_context, datafusion::error::DataFusionError, futures_util::StreamExt, plan_sql};

    let convert_error = |error: DataFusionError| match error.find_root() {
        DataFusionError::External(cause) if let Some(cause) = cause.downcast_ref::<colstream::Error>() => {
            cause.clone().into()
        }
        _ => Failure::Failed(error.strip_backtrace()),
    };
    // The hosts are in the query, so a Kafka client's properties are recognized by any Kafka table.
    let url = arguments.query.to_lowercase().contains("kafka://").then_some("kafka://host");
    let mut options = arguments.settings.load_options(url)?;
    let output = arguments.output.resolve(&mut options)?;
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Failure::Failed(format!("cannot start a thread: {error}")))?;
    let start = async { plan_sql(&create_context(), &arguments.query, &options).await?.execute_stream().await };
    let mut batches = runtime.block_on(start).map_err(convert_error)?;
    let schema = batches.schema();
    // An operator may mark a field as nullable or add metadata, unlike its plan.
    let apply_schema =
        |batch: colstream::arrow_array::RecordBatch| batch.clone().with_schema(schema.clone()).unwrap_or(batch);
    let batches =
        std::iter::from_fn(|| Some(runtime.block_on(batches.next())?.map(apply_schema).map_err(convert_error)));
    super::write_all(
        batches,
        schema.clone(),
        &output,
        crate::progress::ProgressReporter::for_output(None, &arguments.output),
    )
}
