//! Deframes and decodes arbitrary input. The property test and the fuzz target share it.

use std::sync::LazyLock;

use codec::{
    DecodeOptions, Decoder, DeframeOptions, Deframer, FramingHint, JsonRowWriter, MessageHeaders, Messages, Result,
    schema::{Options, WireSchema},
};

use super::codec;

const AVRO: &str =
    r#"{"type":"record","name":"R","fields":[{"name":"id","type":"long"},{"name":"note","type":"string"}]}"#;
const PROTO: &str =
    r#"syntax = "proto3"; message A { map<int32, int32> m = 1; } message R { int64 id = 1; string note = 2; }"#;

static SCHEMAS: LazyLock<[WireSchema; 2]> = LazyLock::new(|| {
    [WireSchema::parse(AVRO, None).unwrap(), WireSchema::parse(PROTO, None).unwrap().with_message("R").unwrap()]
});

/// Messages of one framing, which all have the same header.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub(crate) framing: &'a str,
    pub(crate) is_protobuf: bool,
    /// `name=value`, or empty.
    pub(crate) header: &'a [u8],
}

impl MessageHeaders for Case<'_> {
    fn get_header(&self, _: usize, name: &str) -> Option<&[u8]> {
        self.header.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
    }

    fn count_repeated_bytes(&self, _: usize) -> usize {
        self.header.len()
    }
}

impl<'a> Case<'a> {
    /// Splits `input` into a line with the framing and an optional ` proto`, a line with the header, and a message.
    pub(crate) fn parse(input: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut parts = input.splitn(3, |&byte| byte == b'\n');
        let line = str::from_utf8(parts.next()?).ok()?;
        let framing = line.trim_end_matches(" proto");
        Some((Self { framing, is_protobuf: framing != line, header: parts.next()? }, parts.next()?))
    }

    /// Returns each row as JSON. The deframer emits blocks of about `target_bytes`.
    pub(crate) fn decode(
        self,
        messages: &[Option<&[u8]>],
        pairs: &[(&str, &str)],
        target_bytes: usize,
    ) -> Result<Vec<String>> {
        let mut options: Options = pairs.iter().copied().chain([("framing", self.framing)]).collect();
        let deframing = DeframeOptions::from_options(&mut options)?;
        let schemas = [(None, SCHEMAS[usize::from(self.is_protobuf)].clone())];
        let mut messages: Messages = messages.iter().copied().collect();
        let mut blocks = Vec::new();
        let mut builder = Decoder::builder().with_options(DecodeOptions::from_options(&mut options)?);
        if let Some(deframing) = deframing {
            let mut deframer = Deframer::new(deframing).with_target_bytes(target_bytes);
            while !messages.is_empty() {
                let block: Result<_> =
                    deframer.deframe(&mut messages, &self, &mut |reference| Ok(reference.find_in(&schemas)));
                blocks.push(block?);
            }
            builder = builder.with_embedded_schemas(deframer.embedded_schemas());
        } else {
            blocks.push(messages);
        }
        if builder.needs_sample() {
            builder = builder.with_schema(schemas[0].1.clone());
        }
        let mut decoder = builder.build()?;
        let mut text = Vec::new();
        for mut block in blocks {
            while !block.is_empty() {
                decoder.decode_cached(&mut block)?;
                if let Some(batch) = decoder.flush()? {
                    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
                    JsonRowWriter::new(batch.schema_ref())?.write(&batch, &mut text)?;
                }
            }
        }
        Ok(String::from_utf8(text).unwrap().lines().map(str::to_owned).collect())
    }
}

/// Panics unless a message has the same rows however often it is repeated, and however the blocks are divided.
pub(crate) fn check(input: &[u8]) {
    let Some((case, message)) = Case::parse(input) else { return };
    FramingHint::from_message(message);
    let options = [("mode", "PERMISSIVE"), ("unknownFields", "ignore"), ("maxDecompressedBytes", "4096")];
    let Ok(rows) = case.decode(&[Some(message)], &options, 1) else { return };
    for target_bytes in [1, 1 << 20] {
        assert_eq!(case.decode(&[Some(message); 3], &options, target_bytes).unwrap(), [&rows[..]; 3].concat());
    }
}
