//! Recognizes the likely framing of a message, so that an error can name the option value.

use std::fmt;

use crate::{CodecError, varint};

/// The headers of a block of messages. `()` has none.
pub trait MessageHeaders {
    /// Returns the value of the last header `name` of the message at `index`.
    fn get_header(&self, index: usize, name: &str) -> Option<&[u8]>;

    /// Like [`get_header`](Self::get_header), for the first header of that name.
    fn get_first_header(&self, index: usize, name: &str) -> Option<&[u8]> {
        self.get_header(index, name)
    }

    /// Returns the size of the key and the headers of the message at `index`, which the row of each value repeats.
    fn count_repeated_bytes(&self, index: usize) -> usize;
}

impl MessageHeaders for () {
    fn get_header(&self, _: usize, _: &str) -> Option<&[u8]> {
        None
    }

    fn count_repeated_bytes(&self, _: usize) -> usize {
        0
    }
}

/// A framing that a message appears to have. `Display` gives the remedy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FramingHint {
    /// The value of `framing`.
    pub name: &'static str,
    evidence: &'static str,
}

impl FramingHint {
    /// Recognizes a framing by the first bytes of `message`.
    pub fn from_message(message: &[u8]) -> Option<Self> {
        let (name, evidence) = match message {
            [0x1f, 0x8b, 8, ..] => ("gzip", "be compressed with gzip"),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => ("zlib", "be compressed with zlib"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => ("zstd", "be compressed with Zstandard"),
            [0x04, 0x22, 0x4d, 0x18, ..] => ("lz4", "be compressed with LZ4"),
            [0xff, 6, 0, 0, b's', b'N', ..] | [0x82, b'S', b'N', b'A', ..] => ("snappy", "be compressed with Snappy"),
            [b'O', b'b', b'j', 1, ..] => ("avro-container", "be an Avro container"),
            [0xc3, 0x01, ..] => ("single-object", "use Avro single-object encoding"),
            [3, 0 | 5, ..] if message.len() >= 18 => ("glue", "have AWS Glue's prefix"),
            [0, 0, 0, 0, rest @ ..] if rest.get(..32).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)) => {
                ("azure", "have Azure's schema id prefix")
            }
            [0, 0, 0, 0, 0, 0, _, _, _, ..] => ("apicurio", "have Apicurio's prefix, with an id of 8 bytes"),
            [0, 0, _, _, _, rest @ ..] if split_type_name(rest).is_some() => {
                ("apicurio", "have Apicurio's prefix, with the name of a Protobuf message type")
            }
            _ if is_sequence(message, |bytes| Some((u32::from_be_bytes(*bytes.first_chunk()?).into(), 4))) => {
                ("length-prefixed", "start with a length of 4 bytes")
            }
            [0, 0, _, _, _, ..] => ("confluent", "use the Confluent wire format"),
            // A short message often starts with its length by chance.
            _ if message.len() > 4 && is_sequence(message, |bytes| varint::read(bytes).ok()) => {
                ("varint-prefixed", "start with its length as a varint")
            }
            _ => return None,
        };
        Some(Self { name, evidence })
    }

    /// Recognizes a framing by the headers of the message at `index`.
    pub fn from_headers(headers: &dyn MessageHeaders, index: usize) -> Option<Self> {
        let apicurio_names = ["apicurio.value.globalId", "apicurio.value.contentId"];
        if apicurio_names.iter().any(|name| headers.get_header(index, name).is_some()) {
            return Some(Self { name: "apicurio", evidence: "have Apicurio's schema id in a header" });
        }
        split_content_type(headers.get_header(index, "content-type")?)?;
        Some(Self { name: "azure", evidence: "have Azure's schema id in the header `content-type`" })
    }
}

impl fmt::Display for FramingHint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the message appears to {}; set `framing` to `{}`", self.evidence, self.name)
    }
}

/// Adds a hint to `error` if `message` appears to have a framing other than the `configured` one.
#[cold]
pub(crate) fn add_hint(error: CodecError, message: &[u8], configured: &str, is_inner_layer: bool) -> CodecError {
    match FramingHint::from_message(message).filter(|hint| hint.name != configured) {
        Some(FramingHint { name, evidence }) if is_inner_layer => {
            error.with_hint(format_args!("the content appears to {evidence}; `framing` takes `{name}` after a comma"))
        }
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}

/// Returns true if `bytes` consists of non-empty values, each after a length. `read_len` also returns its own size.
fn is_sequence(mut bytes: &[u8], read_len: impl Fn(&[u8]) -> Option<(u64, usize)>) -> bool {
    while let Some((len @ 1.., prefix_len)) = read_len(bytes)
        && let Some(rest) = usize::try_from(len).ok().and_then(|len| bytes[prefix_len..].get(len..))
    {
        if rest.is_empty() {
            return true;
        }
        bytes = rest;
    }
    false
}

/// Splits Apicurio's length-delimited message, whose only field is a type name, from the start of `body`.
pub(crate) fn split_type_name(body: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, prefix_len) = varint::read(body).ok()?;
    let (reference, value) = body[prefix_len..].split_at_checked(len.try_into().ok()?)?;
    let field = reference.strip_prefix(&[0x0a])?;
    let (name_len, prefix_len) = varint::read(field).ok()?;
    let name = &field[prefix_len..];
    let is_name = name.first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte));
    (name.len() as u64 == name_len && is_name).then_some((name, value))
}

/// Returns the schema id in one of Azure's content types.
pub(crate) fn split_content_type(content_type: &[u8]) -> Option<&[u8]> {
    content_type.strip_prefix(b"avro/binary+").or_else(|| content_type.strip_prefix(b"application/json+"))
}
