//! Wire schemas.

use std::path::PathBuf;

use colstream::ErrorKind;
use colstream_files::SchemaLoader;
use colstream_schema::{DeriveOptions, Format, Options, ProtobufSchema, SchemaStorage, SingleColumn, WireSchema};
use pyo3::prelude::*;
use pyo3_arrow::PySchema;

use crate::error::{Failure, Result};

fn parse_format(name: Option<&str>) -> Result<Option<Format>> {
    let mut options: Options = name.map(|name| ("format", name)).into_iter().collect();
    Ok(options.take_choice("format", &Format::ALL.map(|format| (format.name(), format)))?)
}

#[pyclass(frozen, module = "colstream._native")]
pub(crate) struct Schema(pub(crate) WireSchema);

#[derive(FromPyObject)]
enum Definition {
    Text(String),
    DescriptorSet(Vec<u8>),
}

#[pymethods]
impl Schema {
    #[new]
    fn new(definition: Definition, format: Option<&str>, message: Option<&str>) -> Result<Self> {
        let schema = match definition {
            Definition::Text(text) => WireSchema::parse(&text, parse_format(format)?)?,
            Definition::DescriptorSet(bytes) => WireSchema::Protobuf(ProtobufSchema::from_descriptor_set(&bytes)?),
        };
        match (schema, message) {
            (WireSchema::Protobuf(schema), Some(message)) => {
                Ok(Self(WireSchema::Protobuf(schema.with_message(message)?)))
            }
            (_, Some(_)) => {
                Err(Failure::new(ErrorKind::InvalidOption, "`message` is set, but the schema is not a Protobuf schema"))
            }
            (schema, None) => Ok(Self(schema)),
        }
    }

    #[staticmethod]
    fn load(path: PathBuf, include: Vec<PathBuf>, format: Option<&str>, message: Option<String>) -> Result<Self> {
        let mut loader = SchemaLoader::default();
        loader.format = parse_format(format)?;
        loader.message = message;
        loader.include = include;
        Ok(Self(loader.load(&path)?.schema))
    }

    #[staticmethod]
    fn from_arrow(columns: PySchema, format: Option<&str>) -> Result<Self> {
        Ok(Self(derive_schema(columns.as_ref(), format, SchemaStorage::File)?))
    }

    fn text(&self) -> Result<String> {
        if let WireSchema::Protobuf(schema) = &self.0
            && !schema.is_named()
        {
            return Ok(schema.to_text());
        }
        let text = self.0.to_text();
        text.map(|(_, text)| text)
            .ok_or_else(|| Failure::new(ErrorKind::Schema, "the schema has no text representation"))
    }
}

pub(crate) fn derive_schema(
    columns: &arrow_schema::Schema,
    format: Option<&str>,
    storage: SchemaStorage,
) -> Result<WireSchema> {
    let options = DeriveOptions::default().with_format(parse_format(format)?).with_storage(storage);
    Ok(WireSchema::derive(columns, options.with_single_column(SingleColumn::Record))?)
}
