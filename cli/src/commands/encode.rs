//! `colstream encode`.

use colstream_codec::{Encoded, Encoder, Framing, JsonBytes, SchemaId, UnknownFields};
use colstream_files::{
    CsvOptions, Input, LiveBatches, MessageWriter, Output, RowReader, encode_in_parallel, with_read_ahead,
};
use colstream_schema::{
    DeriveOptions, Format, RowTypes, SchemaErrorKind, SchemaStorage, TableOptions, WireSchema, arrow_schema,
};

use super::is_regular_file;
use crate::{
    arguments::Encode,
    failure::{Failure, Result},
    log::print_notice,
    output::is_streamed,
    progress::ProgressReporter,
    signals,
};

pub(crate) fn run(arguments: &Encode) -> Result {
    let mut options = arguments.common.load_options(None, None)?;
    let framing = options.take_choice("framing", &Framing::NAMES[..3]).map_err(Failure::usage)?.unwrap_or_default();
    let table_options = TableOptions::from_options(&mut options).map_err(Failure::usage)?;
    let unknown_fields = UnknownFields::from_options(&mut options).map_err(Failure::usage)?;
    let csv = CsvOptions::from_options(&mut options).map_err(Failure::usage)?;
    options.finish().map_err(Failure::usage)?;
    let default_id = arguments.schema_id.map(|id| SchemaId::Number(id.into()));
    let mut schemas = Vec::new();
    for (id, mut schema) in arguments.common.load_writer_schemas(arguments.common.format)?.schemas.writers {
        if let Some(name) = &arguments.common.message {
            schema = schema.with_message(name)?;
        }
        schemas.push((id.or(default_id), schema.with_options(&table_options)?));
    }
    if schemas.len() > 1 && (arguments.schema_out.is_some() || default_id.is_some()) {
        return Err(Failure::usage("`--schema-out` and `--schema-id` accept only one `--schema`"));
    }
    let create_encoder = |schemas: &[(Option<SchemaId>, WireSchema)]| {
        let encoder = Encoder::for_schemas(schemas, framing)
            .map_err(|error| if error.remedy().is_some() { Failure::from(error) } else { Failure::usage(error) })?;
        Ok::<_, Failure>(encoder.with_unknown_fields(unknown_fields))
    };
    let configured_schema = schemas.first().map(|(_, schema)| schema.clone());
    let table = if schemas.is_empty() { None } else { Some(create_encoder(&schemas)?.create_table(&table_options)?) };

    // A derived schema that is saved, or is needed to decode the messages, must be inferred from the complete sample.
    let is_schemaless_json =
        configured_schema.is_none() && arguments.common.format == Some(Format::Json) && arguments.schema_out.is_none();
    let input = if is_streamed(&arguments.out) && (configured_schema.is_some() || is_schemaless_json) {
        Input::open_live(&arguments.file, signals::received_flag())?
    } else {
        Input::open(&arguments.file)?
    };
    let name = input.name().to_owned();
    let mut progress = ProgressReporter::new(Some(input.progress()));
    let types = table.map_or_else(RowTypes::inferred, RowTypes::from_table);
    let rows =
        LiveBatches::open(input, |input| RowReader::open(input, arguments.from, &types, &csv, Some(JsonBytes::Text)))?;
    let mut columns = rows.reader().schema();
    let schema = match configured_schema {
        Some(schema) => schema,
        None => derive_schema(arguments, &columns)?,
    };
    if schemas.is_empty() {
        schemas.push((default_id, schema.clone()));
    }
    let mut encoder = create_encoder(&schemas)?;
    let schema_out = arguments.schema_out.as_deref().map(Output::create).transpose()?;
    let output = Output::create(&arguments.out)?;
    let is_unframed_json = schema.format() == Some(Format::Json) && framing == Framing::Bare;
    let mut writer = if is_unframed_json { MessageWriter::for_json(output)? } else { MessageWriter::open(output)? };
    let mut has_metadata = false;
    with_read_ahead(rows, is_regular_file(&arguments.file), |rows| -> Result {
        for batch in rows {
            let batch = batch?;
            if is_schemaless_json && batch.schema_ref().fields() != columns.fields() {
                columns = batch.schema();
                encoder = create_encoder(&[(default_id, derive_schema(arguments, &columns)?)])?;
            }
            progress.add(batch.num_rows());
            let parts = encode_in_parallel(&mut encoder, &[batch])
                .map_err(|error| Failure::Failed(format!("{name}: {error}")))?;
            for Encoded { payloads, metadata, .. } in parts {
                has_metadata |= !metadata.is_empty();
                writer.write(&payloads)?;
            }
            writer.flush()?;
        }
        Ok(())
    })?;
    signals::block_if_terminating();
    if let Some((output, (_, text))) = schema_out.zip(schema.to_text()) {
        output.write_text(&format!("{}\n", text.trim_end()))?;
    }
    writer.finish()?;
    drop(progress);
    if has_metadata {
        print_notice("a message file stores only payloads; the keys and other metadata of the rows were omitted");
    }
    Ok(())
}

/// Returns the wire schema for `columns`, when `--schema` is not specified.
fn derive_schema(arguments: &Encode, columns: &arrow_schema::Schema) -> Result<WireSchema> {
    let has_avsc_output = arguments
        .schema_out
        .as_ref()
        .is_some_and(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("avsc")));
    let format = arguments.common.format.or(has_avsc_output.then_some(Format::Avro));
    let storage = if arguments.schema_out.is_some() { SchemaStorage::File } else { SchemaStorage::None };
    WireSchema::derive(columns, DeriveOptions::default().with_format(format).with_storage(storage))
        .map_err(|error| if error.kind() == SchemaErrorKind::Option { Failure::usage(error) } else { error.into() })
}
