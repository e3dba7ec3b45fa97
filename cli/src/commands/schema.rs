//! `colstream schema`.

use std::path::Path;

use colstream_codec::{DecodeOptions, DeframeOptions};
use colstream_files::Output;
use colstream_schema::{
    AvroSchema, WireSchema, arrow_schema,
    pulsar::{self, SchemaInfo},
};

use crate::{
    arguments::{Schema, SchemaOutputFormat},
    failure::{Failure, Result},
    inputs::LoadedSchemas,
};

pub(crate) fn run(arguments: &Schema) -> Result {
    let mut options = arguments.common.load_options(arguments.url.as_deref(), Some(&arguments.decoding))?;
    let columns = if let Some(url) = &arguments.url {
        // These two formats describe only the value, which is the payload of the flat layout.
        if matches!(arguments.to, SchemaOutputFormat::Avro | SchemaOutputFormat::Pulsar)
            && url.to_lowercase().starts_with("kafka:")
        {
            options.set("layout", "flat");
        }
        arguments.common.create_source_builder(url, &arguments.topic, &arguments.decoding, options)?.open()?.schema()?
    } else {
        DeframeOptions::from_options(&mut options).map_err(Failure::usage)?;
        let mut decode_options = DecodeOptions::from_options(&mut options).map_err(Failure::usage)?;
        let LoadedSchemas { schemas, is_pulsar } =
            arguments.common.load_read_schemas(&arguments.decoding, None, &mut options, &mut decode_options)?;
        options.finish().map_err(Failure::usage)?;
        let metadata = if is_pulsar { pulsar::metadata_fields() } else { arrow_schema::Fields::empty() };
        schemas.create_decoder_builder(decode_options.clone()).with_metadata(metadata).build()?.schema()
    };
    let text = match arguments.to {
        SchemaOutputFormat::Tree => colstream_schema::to_tree(&columns),
        SchemaOutputFormat::Json => colstream_schema::to_json(&columns),
        SchemaOutputFormat::Avro => AvroSchema::from_arrow(&columns)?.text().to_owned(),
        SchemaOutputFormat::Pulsar => SchemaInfo::try_from(&WireSchema::from_arrow(&columns)?)?.to_admin_json()?,
    };
    Ok(Output::create(Path::new("-"))?.write_text(&format!("{}\n", text.trim_end()))?)
}
