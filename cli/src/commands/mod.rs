//! The subcommands.

pub(crate) mod completions;
pub(crate) mod copy;
pub(crate) mod decode;
pub(crate) mod describe;
pub(crate) mod encode;
mod follow;
mod job;
pub(crate) mod lag;
pub(crate) mod read;
pub(crate) mod release;
pub(crate) mod schema;
mod spark_notice;
pub(crate) mod sql;
pub(crate) mod topics;
pub(crate) mod write;

use std::path::Path;

use colstream::{arrow_array::RecordBatch, arrow_schema::SchemaRef};

use crate::{
    failure::{Failure, Result},
    output::RowOutput,
    progress::ProgressReporter,
};

fn write_all<E: Into<Failure>>(
    batches: impl Iterator<Item = std::result::Result<RecordBatch, E>>,
    mut schema: SchemaRef,
    output: &RowOutput<'_>,
    mut progress: ProgressReporter,
) -> Result {
    let mut writer = output.create_writer(&schema)?;
    spark_notice::report_spark_limits(output.format, &schema);
    for batch in batches {
        let batch = batch.map_err(Into::into)?;
        if batch.schema_ref().fields() != schema.fields() {
            if !output.can_change_columns() {
                let message = "the schema changed after the first rows were written; read from a regular file, or print to standard output with `--to jsonl`";
                return Err(Failure::Failed(message.to_owned()));
            }
            writer.finish()?;
            schema = batch.schema();
            writer = output.create_writer(&schema)?;
        }
        writer.write(&output.present_rows(&batch)?)?;
        writer.flush()?;
        progress.add(batch.num_rows());
    }
    crate::signals::block_if_terminating();
    Ok(writer.finish()?)
}

fn is_regular_file(path: &Path) -> bool {
    path != "-" && path.is_file()
}

fn report_dropped_messages(count: u64) {
    if count > 0 {
        crate::log::print_notice(&format!("dropped {count} malformed message{}", if count == 1 { "" } else { "s" }));
    }
}
