//! `colstream decode`.

use colstream_codec::{DecodeOptions, DeframeOptions};
use colstream_files::{
    DecodedFile, Input, LiveBatches, Lookahead, RowFormat, Schemas, has_json_lines_extension, with_read_ahead,
};
use colstream_schema::Format;

use super::{is_regular_file, report_dropped_messages, write_all};
use crate::{
    arguments::Decode,
    failure::{Failure, Result},
    inputs::LoadedSchemas,
    output::{RowOutput, is_streamed},
    progress::ProgressReporter,
    signals,
};

pub(crate) fn run(arguments: &Decode) -> Result {
    let mut options = arguments.common.load_options(None, Some(&arguments.decoding))?;
    let deframing = DeframeOptions::from_options(&mut options).map_err(Failure::usage)?;
    let mut decode_options = DecodeOptions::from_options(&mut options).map_err(Failure::usage)?;
    let rows_output = arguments.output.resolve(&mut options)?;
    let LoadedSchemas { mut schemas, .. } = arguments.common.load_read_schemas(
        &arguments.decoding,
        has_json_lines_extension(&arguments.file).then_some(Format::Json),
        &mut options,
        &mut decode_options,
    )?;
    options.finish().map_err(Failure::usage)?;
    schemas.deframing = deframing;

    let output = &arguments.output;
    let mut lookahead = if rows_output.can_change_columns() {
        Lookahead::Types
    } else if !is_streamed(&output.out) && is_regular_file(&arguments.file) {
        Lookahead::Speculative
    } else {
        Lookahead::Columns
    };
    loop {
        let input = if can_emit_early(&rows_output, &schemas) {
            Input::open_live(&arguments.file, signals::received_flag())?
        } else {
            Input::open(&arguments.file)?
        };
        let progress = ProgressReporter::for_output(Some(input.progress()), output);
        let open = |input| DecodedFile::open_with_lookahead(input, &schemas, decode_options.clone(), lookahead);
        let mut rows = LiveBatches::open(input, open)?;
        let schema = rows.reader().schema();
        let write = |rows: &mut dyn Iterator<Item = _>| write_all(rows, schema.clone(), &rows_output, progress);
        let result = with_read_ahead(&mut rows, is_regular_file(&arguments.file), write);
        let file = rows.reader();
        let should_retry = lookahead == Lookahead::Speculative && (file.is_speculative() || file.schema() != schema);
        if result.is_ok() || !should_retry {
            return result.map(|()| report_dropped_messages(file.dropped_count()));
        }
        drop(rows);
        lookahead = Lookahead::Columns;
    }
}

/// Returns true if the rows of a slow pipe may be written before sampling is complete.
fn can_emit_early(output: &RowOutput<'_>, schemas: &Schemas) -> bool {
    let is_json = schemas.format == Some(Format::Json);
    let has_fixed_columns = !is_json && schemas.writers.iter().all(|(_, schema)| schema.format() == Some(Format::Avro));
    is_streamed(&output.arguments.out)
        && output.format != RowFormat::Parquet
        && (has_fixed_columns || output.can_change_columns())
}
