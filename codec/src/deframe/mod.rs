//! Removes the framings that the decoder does not read in place.
//!
//! A value's schema id becomes Confluent's prefix, so that every registry shares the decoder's handling of versions.

mod compression;
mod container;
mod message_type;
mod options;
mod output;
mod reference;
mod writer_schema;

use std::{collections::hash_map::Entry, fmt, io};

use colstream_schema::WireSchema;
use compression::{Compression, Decompressor};
pub use container::{ContainerBlock, ContainerHeader};
use foldhash::HashMap;
pub use options::{DeframeOptions, Layer};
use output::Output;
use reference::{ApicurioHeaders, Identified};
pub use reference::{ApicurioIdKind, SchemaReference};
use writer_schema::{EmbeddedSchemas, WriterSchema};

use crate::{CodecError, ErrorKind, MessageHeaders, Messages, Result, SchemaId, framing_hint, varint};

/// The maximum number of cached lookups. Malformed messages can reference any number of ids.
const MAX_CACHED_REFERENCES: usize = 10_000;

/// Extracts the values of compressed, length-prefixed and container messages, and of those of other registries.
///
/// A message with an invalid framing stays in the output, where the decoder handles it as its [`Mode`](crate::Mode)
/// says.
///
/// ```
/// use colstream_codec::{DeframeOptions, Deframer, Layer, Messages};
///
/// let mut messages: Messages = [Some(b"\x02ab\x01c")].into_iter().collect();
/// let mut deframer = Deframer::new(DeframeOptions::new([Layer::VarintPrefixed]));
/// let values = deframer.deframe_with_schemas(&mut messages, &[])?;
/// assert!(values.iter().eq([Some(&b"ab"[..]), Some(b"c")]));
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
pub struct Deframer {
    options: DeframeOptions,
    target_bytes: usize,
    apicurio_headers: &'static ApicurioHeaders,
    /// The result of each lookup.
    schemas: HashMap<SchemaReference, Option<WriterSchema>>,
    embedded: EmbeddedSchemas,
    decompressor: Decompressor,
    block: ContainerBlock,
    /// The decompressed bytes of each layer.
    buffers: Vec<Vec<u8>>,
    /// What remains of `maxDecompressedBytes` for the current message.
    remaining_bytes: usize,
    consumed_count: u64,
}

/// Returns the schema for a reference, with the id under which the decoder has it, or `None` if there is none.
pub type SchemaLookup<'a, E> = dyn FnMut(SchemaReference) -> Result<Option<(SchemaId, WireSchema)>, E> + 'a;

/// One message of a block.
#[derive(Clone, Copy)]
struct MessageContext<'a> {
    headers: &'a dyn MessageHeaders,
    index: usize,
}

impl<'a> MessageContext<'a> {
    fn get_header(self, name: &str) -> Option<&'a [u8]> {
        self.headers.get_header(self.index, name)
    }
}

enum Failure<E> {
    Message(CodecError),
    Lookup(E),
}

impl<E> From<CodecError> for Failure<E> {
    fn from(error: CodecError) -> Self {
        Self::Message(error)
    }
}

impl Deframer {
    /// Creates a deframer for the values of messages.
    pub fn new(options: DeframeOptions) -> Self {
        Self {
            buffers: vec![Vec::new(); options.layers.len()],
            options,
            target_bytes: 1 << 20,
            apicurio_headers: &ApicurioHeaders::VALUE,
            schemas: HashMap::default(),
            embedded: EmbeddedSchemas::default(),
            decompressor: Decompressor::default(),
            block: ContainerBlock::default(),
            remaining_bytes: 0,
            consumed_count: 0,
        }
    }

    /// Declares that the messages are keys, whose ids are in other headers.
    #[must_use]
    pub fn for_keys(self) -> Self {
        Self { apicurio_headers: &ApicurioHeaders::KEY, ..self }
    }

    /// Sets the size of the output at which a call stops consuming messages. The default is 1 MiB.
    #[must_use]
    pub fn with_target_bytes(self, target_bytes: usize) -> Self {
        Self { target_bytes: target_bytes.clamp(1, 256 << 20), ..self }
    }

    /// Returns the schemas of the Avro containers read so far, each with the id that its values have, oldest first.
    pub fn embedded_schemas(&self) -> &[(SchemaId, WireSchema)] {
        &self.embedded.schemas
    }

    /// Like [`deframe`](Self::deframe), for messages without headers. One of `schemas` without an id matches any id.
    pub fn deframe_with_schemas(
        &mut self,
        messages: &mut Messages,
        schemas: &[(Option<SchemaId>, WireSchema)],
    ) -> Result<Messages> {
        self.deframe(messages, &(), &mut |reference| Ok(reference.find_in(schemas)))
    }

    /// Consumes messages until the output has its target size, and returns their values.
    ///
    /// The indexes for `headers` count consumed messages too. Only a failure of `lookup` is an error.
    pub fn deframe<E: From<CodecError>>(
        &mut self,
        messages: &mut Messages,
        headers: &dyn MessageHeaders,
        lookup: &mut SchemaLookup<'_, E>,
    ) -> Result<Messages, E> {
        let first = messages.position;
        let mut end = first;
        let mut output = Output::default();
        let may_have_several_values = self.options.may_have_several_values();
        while end < messages.ends.len() && output.estimate_size() < self.target_bytes {
            let context = MessageContext { headers, index: end };
            output.start_message(
                end - first,
                if may_have_several_values { headers.count_repeated_bytes(end) } else { 0 },
            );
            self.remaining_bytes = self.options.max_decompressed_bytes;
            match messages.payload(end) {
                None => output.end_value(),
                Some(message) => match self.remove_layer(0, message, context, lookup, &mut output) {
                    Ok(()) => {}
                    Err(Failure::Message(error)) => output.reject_message(error),
                    Err(Failure::Lookup(error)) => return Err(error),
                },
            }
            end += 1;
        }
        let values = output.finish(messages.slice(first..end), self.consumed_count)?;
        messages.position = end;
        self.consumed_count += (end - first) as u64;
        Ok(values)
    }

    /// Appends the values in `bytes`, which is the content of the first `depth` layers.
    fn remove_layer<E>(
        &mut self,
        depth: usize,
        bytes: &[u8],
        context: MessageContext<'_>,
        lookup: &mut SchemaLookup<'_, E>,
        output: &mut Output,
    ) -> Result<(), Failure<E>> {
        let Some(&layer) = self.options.layers.get(depth) else { return Ok(output.push_value(&[bytes])?) };
        let add_hint = |error| framing_hint::add_hint(error, bytes, layer.name(), depth > 0);
        let compression = match layer {
            Layer::Gzip => Compression::Gzip,
            Layer::Zlib => Compression::Zlib,
            Layer::Zstd => Compression::Zstd,
            Layer::Lz4 => Compression::Lz4,
            Layer::Snappy => Compression::Snappy,
            Layer::LengthPrefixed | Layer::VarintPrefixed => {
                let mut rest = bytes;
                loop {
                    let value = split_prefixed(layer, &mut rest)
                        .map_err(|error| add_hint(error.at_byte(bytes.len() - rest.len())))?;
                    self.remove_layer(depth + 1, value, context, lookup, output)?;
                    if rest.is_empty() {
                        return Ok(());
                    }
                }
            }
            Layer::AvroContainer => return Ok(self.read_container(bytes, output).map_err(add_hint)?),
            Layer::Apicurio | Layer::Glue | Layer::Azure => {
                let identified = match layer {
                    Layer::Apicurio => Identified::from_apicurio(bytes, context, self.apicurio_headers),
                    Layer::Glue => Identified::from_glue(bytes),
                    _ => Identified::from_azure(bytes, context),
                };
                return self.append_identified(depth, &identified.map_err(add_hint)?, lookup, output);
            }
        };
        self.decompress(depth, compression, bytes).map_err(add_hint)?;
        let buffer = std::mem::take(&mut self.buffers[depth]);
        let result = self.remove_layer(depth + 1, &buffer, context, lookup, output);
        self.buffers[depth] = buffer;
        result
    }

    /// Fills the buffer of the layer at `depth`.
    fn decompress(&mut self, depth: usize, compression: Compression, bytes: &[u8]) -> Result<()> {
        let buffer = &mut self.buffers[depth];
        if let Err(error) = self.decompressor.decompress(compression, bytes, self.remaining_bytes, buffer) {
            let name = if compression == Compression::Zlib { "zlib" } else { self.options.layers[depth].name() };
            return Err(convert_error(error, format_args!("invalid {name} data"), &self.options));
        }
        self.remaining_bytes -= buffer.len();
        Ok(())
    }

    fn append_identified<E>(
        &mut self,
        depth: usize,
        identified: &Identified<'_>,
        lookup: &mut SchemaLookup<'_, E>,
        output: &mut Output,
    ) -> Result<(), Failure<E>> {
        let Identified { reference, mut body, type_name, is_compressed } = *identified;
        if is_compressed {
            self.decompress(depth, Compression::Zlib, body)?;
            body = &self.buffers[depth];
        }
        if self.schemas.len() >= MAX_CACHED_REFERENCES {
            self.schemas.clear();
        }
        let schema = match self.schemas.entry(reference) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let found = lookup(reference).map_err(Failure::Lookup)?;
                let schema = found.map(|(id, schema)| WriterSchema::new(id, &schema)).transpose();
                entry.insert(schema.map_err(|error| error.with_kind(ErrorKind::MalformedMessage))?)
            }
        };
        let Some(schema) = schema else {
            let error = CodecError::malformed(format_args!("the message references {reference}, which was not found"));
            return Err(error.into());
        };
        Ok(schema.append(self.options.layers[depth], type_name, body, output)?)
    }

    fn read_container(&mut self, mut bytes: &[u8], output: &mut Output) -> Result<()> {
        let convert = |error| convert_error(error, "Avro container", &self.options);
        let (header, schema, splitter) = self.embedded.read_header(&mut bytes)?;
        let sync_marker = ContainerHeader::read_sync_marker(&mut bytes).map_err(convert)?;
        while !bytes.is_empty() {
            self.block.read(&mut bytes, header, sync_marker, splitter, self.remaining_bytes).map_err(convert)?;
            self.remaining_bytes -= self.block.data.len();
            let mut start = 0;
            for end in self.block.ends.iter().map(|&end| end as usize) {
                schema.append(Layer::AvroContainer, None, &self.block.data[start..end], output)?;
                start = end;
            }
        }
        Ok(())
    }
}

impl SchemaReference {
    /// Returns the one of `schemas` that has this id, or else one that has no id.
    pub fn find_in(self, schemas: &[(Option<SchemaId>, WireSchema)]) -> Option<(SchemaId, WireSchema)> {
        let id = self.to_schema_id();
        let find = |expected| schemas.iter().find(|(other, _)| *other == expected);
        find(Some(id)).or_else(|| find(None)).map(|(_, schema)| (id, schema.clone()))
    }
}

impl fmt::Debug for Deframer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deframer")
            .field("options", &self.options)
            .field("consumed_count", &self.consumed_count)
            .finish_non_exhaustive()
    }
}

/// Consumes a length and returns that many following bytes.
fn split_prefixed<'a>(layer: Layer, bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let (len, prefix_len) = match (layer, bytes.first_chunk()) {
        (Layer::VarintPrefixed, _) => varint::read(bytes)?,
        (_, Some(prefix)) => (u32::from_be_bytes(*prefix).into(), 4),
        (_, None) => return Err(CodecError::malformed("the length prefix of 4 bytes is truncated")),
    };
    let rest = &bytes[prefix_len..];
    let Some((value, rest)) = usize::try_from(len).ok().and_then(|len| rest.split_at_checked(len)) else {
        return Err(CodecError::malformed(format_args!("the length prefix is {len}, but {} bytes remain", rest.len())));
    };
    *bytes = rest;
    Ok(value)
}

#[cold]
fn convert_error(error: io::Error, context: impl fmt::Display, options: &DeframeOptions) -> CodecError {
    if error.kind() == io::ErrorKind::FileTooLarge {
        return CodecError::malformed(format_args!(
            "the message decompresses to more than the limit of {} bytes (`maxDecompressedBytes`)",
            options.max_decompressed_bytes
        ));
    }
    CodecError::malformed(format_args!("{context}: {error}")).with_source(error)
}
