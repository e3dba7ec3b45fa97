//! Parses the schema ids of Apicurio, AWS Glue and Azure.

use std::fmt;

use super::MessageContext;
use crate::{CodecError, Result, SchemaId, error::excerpt, framing_hint::split_content_type};

const TYPE_NAME_HEADER: &str = "apicurio.protobuf.type";

/// The identifier by which a message references a schema in a registry other than Confluent's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SchemaReference {
    /// One of Apicurio's ids.
    Apicurio(ApicurioIdKind, u64),
    /// Glue's schema version id, or Azure's schema id.
    Uuid(u128),
}

/// What a message shows about the meaning of its Apicurio id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ApicurioIdKind {
    /// A header declares it a global id.
    Global,
    /// A header declares it a content id.
    Content,
    /// It is a prefix of 8 bytes, which version 2 of the serializers writes by default.
    LongPrefix,
    /// It is a prefix of 4 bytes, which version 3 writes by default.
    ShortPrefix,
}

/// A message that is split after its schema id.
pub(super) struct Identified<'a> {
    pub(super) reference: SchemaReference,
    pub(super) body: &'a [u8],
    /// The Protobuf message type that a header names.
    pub(super) type_name: Option<&'a [u8]>,
    pub(super) is_compressed: bool,
}

pub(super) struct ApicurioHeaders {
    global_id: &'static str,
    content_id: &'static str,
    encoding: &'static str,
    is_key: bool,
}

impl ApicurioHeaders {
    pub(super) const KEY: Self = Self {
        global_id: "apicurio.key.globalId",
        content_id: "apicurio.key.contentId",
        encoding: "apicurio.key.encoding",
        is_key: true,
    };
    pub(super) const VALUE: Self = Self {
        global_id: "apicurio.value.globalId",
        content_id: "apicurio.value.contentId",
        encoding: "apicurio.value.encoding",
        is_key: false,
    };
}

impl SchemaReference {
    /// Returns the id under which a schema for this reference is configured locally.
    pub fn to_schema_id(self) -> SchemaId {
        match self {
            Self::Apicurio(_, number) => SchemaId::Number(number.cast_signed()),
            Self::Uuid(uuid) => SchemaId::Guid(uuid),
        }
    }
}

impl fmt::Display for SchemaReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Apicurio(ApicurioIdKind::Global, number) => write!(f, "the schema with global id {number}"),
            Self::Apicurio(ApicurioIdKind::Content, number) => write!(f, "the schema with content id {number}"),
            _ => self.to_schema_id().fmt(f),
        }
    }
}

impl<'a> Identified<'a> {
    fn new(reference: SchemaReference, body: &'a [u8]) -> Self {
        Self { reference, body, type_name: None, is_compressed: false }
    }

    pub(super) fn from_glue(message: &'a [u8]) -> Result<Self> {
        if let [3, compression @ (0 | 5), rest @ ..] = message
            && let Some((uuid, body)) = rest.split_first_chunk()
        {
            let reference = SchemaReference::Uuid(u128::from_be_bytes(*uuid));
            return Ok(Self { is_compressed: *compression == 5, ..Self::new(reference, body) });
        }
        Err(create_missing_id_error("AWS Glue's prefix (byte 0x03, byte 0x00 or 0x05, and a schema version id)"))
    }

    pub(super) fn from_azure(message: &'a [u8], context: MessageContext<'a>) -> Result<Self> {
        let content_type = context.get_header("content-type");
        let (hex, body) = match (content_type.and_then(split_content_type), message) {
            (Some(hex), _) => (hex, message),
            (None, [0, 0, 0, 0, rest @ ..]) if rest.len() >= 32 => rest.split_at(32),
            _ => {
                return Err(create_missing_id_error(
                    "an Azure schema id in the header `content-type` (`avro/binary+ID` or `application/json+ID`) or as a prefix",
                ));
            }
        };
        match SchemaId::parse_uuid(hex) {
            Some(uuid) => Ok(Self::new(SchemaReference::Uuid(uuid), body)),
            None => Err(CodecError::malformed(format_args!("schema id {} is not 32 hexadecimal digits", excerpt(hex)))),
        }
    }

    pub(super) fn from_apicurio(
        message: &'a [u8],
        context: MessageContext<'a>,
        names: &ApicurioHeaders,
    ) -> Result<Self> {
        if context.get_header(names.encoding).is_some_and(|encoding| encoding.eq_ignore_ascii_case(b"JSON")) {
            return Err(CodecError::malformed(format_args!(
                "the header `{}` selects Avro's JSON encoding, which is not supported; read the JSON with `valueFormat=json` and no `framing`",
                names.encoding
            )));
        }
        // The serializers of the key and of the value, in that order, add this header under the same name.
        let type_name = if names.is_key {
            context.headers.get_first_header(context.index, TYPE_NAME_HEADER)
        } else {
            context.get_header(TYPE_NAME_HEADER)
        };
        let create =
            |kind, number, body| Self { type_name, ..Self::new(SchemaReference::Apicurio(kind, number), body) };
        for (name, kind) in [(names.global_id, ApicurioIdKind::Global), (names.content_id, ApicurioIdKind::Content)] {
            if let Some(value) = context.get_header(name) {
                let Ok(bytes) = value.try_into() else {
                    return Err(CodecError::malformed(format_args!(
                        "the header `{name}` has {} bytes, expected 8",
                        value.len()
                    )));
                };
                return Ok(create(kind, u64::from_be_bytes(bytes), message));
            }
        }
        // Ids start at 1, so four zeros can only be the high bytes of a long id.
        match *message {
            [0, 0, 0, 0, 0, a, b, c, d, ref body @ ..] => {
                Ok(create(ApicurioIdKind::LongPrefix, u32::from_be_bytes([a, b, c, d]).into(), body))
            }
            [0, a, b, c, d, ref body @ ..] => {
                Ok(create(ApicurioIdKind::ShortPrefix, u32::from_be_bytes([a, b, c, d]).into(), body))
            }
            _ => Err(create_missing_id_error(format_args!(
                "Apicurio's prefix (byte 0x00 and an id), the header `{}` or the header `{}`",
                names.global_id, names.content_id
            ))),
        }
    }
}

#[cold]
fn create_missing_id_error(expected: impl fmt::Display) -> CodecError {
    CodecError::malformed(format_args!("the message does not have {expected}"))
}
