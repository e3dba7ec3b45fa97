//! Gives a value the Confluent prefix of its writer schema.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use colstream_schema::{AvroSchema, WireSchema};
use foldhash::HashMap;

use super::{ContainerHeader, Layer, message_type::MessageTypes, output::Output};
use crate::{CodecError, DatumSplitter, DecoderBuilder, Result, SchemaId, avro::is_top_level_bytes, varint};

/// The maximum number of distinct schemas in the containers that one deframer reads.
const MAX_EMBEDDED_SCHEMAS: usize = 1000;

pub(super) struct WriterSchema {
    prefix: Vec<u8>,
    body_format: BodyFormat,
}

enum BodyFormat {
    Unchanged,
    /// Avro's top-level `bytes`, which has no length after Confluent's prefix.
    AvroBytes,
    Protobuf(MessageTypes),
}

impl WriterSchema {
    pub(super) fn new(id: SchemaId, schema: &WireSchema) -> Result<Self> {
        let body_format = match schema {
            WireSchema::Avro(schema) if is_top_level_bytes(schema.definition()) => BodyFormat::AvroBytes,
            WireSchema::Protobuf(schema) => BodyFormat::Protobuf(MessageTypes::new(schema)),
            _ => BodyFormat::Unchanged,
        };
        Ok(Self { prefix: id.prefix()?, body_format })
    }

    /// Appends the value in `body`, which follows the schema id of `layer`.
    #[inline]
    pub(super) fn append(
        &self,
        layer: Layer,
        type_name: Option<&[u8]>,
        body: &[u8],
        output: &mut Output,
    ) -> Result<()> {
        let (indexes, value) = match (&self.body_format, layer) {
            (BodyFormat::Unchanged, _) => (&[][..], body),
            (BodyFormat::AvroBytes, _) => {
                let (declared, len) = varint::read(body)?;
                if declared != varint::zigzag((body.len() - len) as i64) {
                    return Err(CodecError::malformed("the length of the `bytes` value is not that of the message"));
                }
                (&[][..], &body[len..])
            }
            (BodyFormat::Protobuf(types), Layer::Glue) => types.split_glue(body)?,
            (BodyFormat::Protobuf(types), Layer::Apicurio) => types.split_apicurio(type_name, body)?,
            (BodyFormat::Protobuf(types), _) => (types.get_default(), body),
        };
        output.push_value(&[&self.prefix, indexes, value])
    }
}

/// The schemas of the containers that have been read.
#[derive(Default)]
pub(super) struct EmbeddedSchemas {
    /// In the order of their first messages.
    pub(super) schemas: Vec<(SchemaId, WireSchema)>,
    readers: Vec<(WriterSchema, DatumSplitter)>,
    indexes_by_text: HashMap<String, usize>,
    /// The bytes, the content and the schema index of the last header, which the next message is likely to repeat.
    last_header: Option<(Vec<u8>, ContainerHeader, usize)>,
}

impl EmbeddedSchemas {
    /// Consumes the header at the start of `message`, and returns it with its schema.
    pub(super) fn read_header(
        &mut self,
        message: &mut &[u8],
    ) -> Result<(&ContainerHeader, &WriterSchema, &DatumSplitter)> {
        let cached = self.last_header.take().filter(|(bytes, ..)| message.starts_with(bytes));
        let entry = match cached {
            Some(entry) => entry,
            None => self.parse_header(message)?,
        };
        let (bytes, header, index) = self.last_header.insert(entry);
        *message = &message[bytes.len()..];
        let (writer_schema, splitter) = &self.readers[*index];
        Ok((header, writer_schema, splitter))
    }

    #[cold]
    fn parse_header(&mut self, message: &[u8]) -> Result<(Vec<u8>, ContainerHeader, usize)> {
        let create_error =
            |error: &dyn std::fmt::Display| CodecError::malformed(format_args!("Avro container header: {error}"));
        let mut rest = message;
        let header = ContainerHeader::read(&mut rest).map_err(|error| create_error(&error))?;
        let index = self.indexes_by_text.get(&header.schema).copied().unwrap_or(self.schemas.len());
        if index == self.schemas.len() {
            if index == MAX_EMBEDDED_SCHEMAS {
                return Err(CodecError::config(format_args!(
                    "the number of distinct schemas in Avro containers exceeds the limit of {MAX_EMBEDDED_SCHEMAS}"
                )));
            }
            let avro = AvroSchema::parse(&header.schema).map_err(|error| create_error(&error))?;
            let splitter = DatumSplitter::new(&avro);
            let (id, schema) = (compute_id(&header.schema), WireSchema::Avro(avro));
            self.readers.push((WriterSchema::new(id, &schema)?, splitter));
            self.schemas.push((id, schema));
            self.indexes_by_text.insert(header.schema.clone(), index);
        }
        Ok((message[..message.len() - rest.len()].to_vec(), header, index))
    }
}

/// Returns a hash that is the same in every process of one build. Avro's fingerprint would ignore logical types.
fn compute_id(text: &str) -> SchemaId {
    let hash = |half: u8| u128::from(BuildHasherDefault::<DefaultHasher>::default().hash_one((half, text)));
    SchemaId::Guid(hash(0) << 64 | hash(1))
}

impl DecoderBuilder {
    /// Adds the [`embedded_schemas`](super::Deframer::embedded_schemas) of a deframer as versions.
    pub fn with_embedded_schemas(mut self, schemas: &[(SchemaId, WireSchema)]) -> Self {
        for ((id, schema), number) in schemas.iter().zip(1..) {
            self = self.with_later_version(*id, format!("container schema {number}"), schema.clone());
        }
        self
    }
}
