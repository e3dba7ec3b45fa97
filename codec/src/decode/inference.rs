//! Schema information inferred from sample messages. It retains no message values.

use arrow_schema::Fields;
use colstream_schema::{JsonSchema, WireSchema, definition::Type};
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Entry, MAX_ENVELOPE_SCHEMAS};
use crate::{
    CodecError, Framing, JsonLayout, Result, SchemaEvolution, SchemaId,
    framing::{read_id, read_indexes},
    json::{InferredSchema, MessageType, Observer, envelope},
};

/// The schema text of an envelope with a schemaless payload.
pub(super) const NULL_SCHEMA: &[u8] = b"null";
const MAX_PREFIXES: usize = 4096;
/// The nesting limit of message types in a `.proto` file.
const MAX_INDEX_COUNT: usize = 32;

/// The inferred types of schemaless JSON, the schemas in Connect envelopes, and the Protobuf message types in use.
///
/// After [`freeze`](Self::freeze) it can be serialized, for example into a plan or a checkpoint.
///
/// ```
/// use colstream_codec::{Decoder, JsonLayout, Messages, SchemaEvolution, SchemaInference};
///
/// let messages: Messages = [Some(r#"{"price":10}"#), Some(r#"{"price":10.5}"#)].into_iter().collect();
/// let mut inference = SchemaInference::default();
/// inference.observe(messages.iter().flatten(), JsonLayout::Flat);
/// let decoder = Decoder::builder().with_inference(inference, SchemaEvolution::Fixed).build()?;
/// assert!(decoder.schema().field(0).data_type().is_floating());
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SchemaInference {
    has_messages: bool,
    /// Whether columns were already derived from JSON without envelopes, so that a later envelope is an ordinary
    /// object.
    is_bare: bool,
    json: MessageType,
    /// The distinct schemas of Connect envelopes, the most recently seen last.
    envelopes: Vec<String>,
    /// The distinct Confluent prefixes, with the message indexes if they are those of Protobuf messages.
    prefixes: Vec<Vec<u8>>,
}

impl SchemaInference {
    /// Initializes the types from existing `columns` of decoded JSON objects.
    ///
    /// `has_only_safe_integers` receives the path of an Int64 column, and returns true if a double represents all of
    /// its values exactly.
    pub fn from_columns(columns: &Fields, has_only_safe_integers: &dyn Fn(&[&str]) -> bool) -> Self {
        Self { json: MessageType::from_columns(columns, has_only_safe_integers), ..Self::default() }
    }

    /// Returns true if no message has been observed.
    pub fn is_empty(&self) -> bool {
        !self.has_messages
    }

    /// Returns true if the messages have Connect envelopes, so that later messages may introduce other schemas.
    pub fn has_envelopes(&self) -> bool {
        !self.envelopes.is_empty()
    }

    /// Returns true if some object has been empty in every message, so that its type would be JSON text.
    pub(super) fn has_empty_objects(&self) -> bool {
        self.json.has_empty_objects()
    }

    /// Widens the types to represent `messages`. Invalid JSON is ignored.
    pub fn observe<'a>(&mut self, messages: impl IntoIterator<Item = &'a [u8]>, layout: JsonLayout) {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let mut json = std::mem::take(&mut self.json);
            let had_envelopes = self.has_envelopes();
            let mut observer = Observer::new(&mut json, layout);
            let mut first_envelope = None;
            for message in messages.by_ref() {
                let body = self.find_body(message, layout);
                if self.has_envelopes() && !had_envelopes {
                    first_envelope = Some(body);
                    break;
                }
                if let Some(body) = body {
                    let _ = observer.observe(body);
                }
            }
            // Messages before the first envelope are malformed, so their types are discarded.
            if let Some(body) = first_envelope {
                json = MessageType::default();
                if let Some(body) = body {
                    let _ = Observer::new(&mut json, layout).observe(body);
                }
            }
            self.json = json;
        }
    }

    /// Like [`observe`](Self::observe) for messages with a schema: records only envelopes.
    pub fn observe_framing<'a>(&mut self, messages: impl IntoIterator<Item = &'a [u8]>) {
        for message in messages {
            self.find_body(message, JsonLayout::Flat);
        }
    }

    /// Records the schema id and the message indexes of a Protobuf message with Confluent's prefix.
    pub fn observe_message_type(&mut self, message: &[u8]) {
        let Some((_, id_len)) = read_id(Framing::Confluent, message) else { return };
        if self.prefixes.len() < MAX_PREFIXES
            && !self.prefixes.iter().any(|prefix| prefix.len() > id_len && message.starts_with(prefix))
            && let Ok((indexes, indexes_len)) = read_indexes(&message[id_len..])
            && indexes.len() <= MAX_INDEX_COUNT
        {
            self.prefixes.push(message[..id_len + indexes_len].to_vec());
        }
    }

    /// Records that messages reference `id`, which is a registry id or a version number.
    pub fn observe_id(&mut self, id: SchemaId) {
        if self.prefixes.len() < MAX_PREFIXES && !self.list_ids().any(|other| other == id) {
            self.prefixes.extend(id.prefix().ok());
        }
    }

    /// Returns the recorded schema ids. An id is repeated for each of its message types.
    pub fn list_ids(&self) -> impl Iterator<Item = SchemaId> {
        self.prefixes.iter().filter_map(|prefix| SchemaId::from_confluent(prefix))
    }

    /// Returns the schema id and the message indexes of each recorded Protobuf message type.
    pub fn list_message_types(&self) -> impl Iterator<Item = (SchemaId, Vec<usize>)> {
        self.prefixes.iter().filter_map(|prefix| {
            let (id, id_len) = read_id(Framing::Confluent, prefix)?;
            Some((id, read_indexes(&prefix[id_len..]).ok()?.0))
        })
    }

    /// Ends the sample. Later type changes are limited to those that keep earlier and later files readable together.
    pub fn freeze(&mut self, layout: JsonLayout) {
        self.json.freeze(layout);
        self.is_bare = self.has_messages && !self.has_envelopes();
    }

    /// Records the envelope of `message`, and returns its JSON value unless the envelope declares a schema.
    fn find_body<'a>(&mut self, message: &'a [u8], layout: JsonLayout) -> Option<&'a [u8]> {
        // An envelope with a null schema is ambiguous, so it is not recognized after messages without envelopes.
        let allows_null_schema = !std::mem::replace(&mut self.has_messages, true) || self.has_envelopes();
        if let Some(last) = self.envelopes.last()
            && let Some(payload) = envelope::find_payload(last.as_bytes(), message)
        {
            return get_untyped_payload(last.as_bytes(), &message[payload]);
        }
        if !self.is_bare
            && layout != JsonLayout::Rows
            && envelope::may_be_envelope(message)
            && let Ok((schema, payload)) = envelope::split(message)
            && let Ok(text) = str::from_utf8(&message[schema])
            && (self.envelopes.iter().any(|existing| existing == text)
                || (allows_null_schema && text.as_bytes() == NULL_SCHEMA)
                || envelope::is_schema(text.as_bytes()))
        {
            self.envelopes.retain(|existing| existing != text);
            if self.envelopes.len() < MAX_ENVELOPE_SCHEMAS {
                self.envelopes.push(text.to_owned());
            }
            return get_untyped_payload(text.as_bytes(), &message[payload]);
        }
        // The first byte of a Confluent prefix cannot start a JSON value.
        let prefix_len = read_id(Framing::Confluent, message).map_or(0, |(_, prefix_len)| prefix_len);
        (!self.has_envelopes()).then(|| &message[prefix_len..])
    }

    pub(super) fn to_schema(&self, layout: JsonLayout, evolution: SchemaEvolution) -> InferredSchema {
        let mut json = self.json.clone();
        json.freeze(layout);
        InferredSchema::new(json, layout, evolution)
    }

    /// Adds the inferred framing, message types and schemas to `catalog`.
    pub(super) fn complete_catalog(
        &self,
        catalog: &mut Catalog,
        layout: JsonLayout,
        evolution: SchemaEvolution,
    ) -> Result<()> {
        let declares_payload = |entry: &Entry| {
            let definition = entry.schema.definition();
            matches!(&definition[definition.root()], Type::Record(record) if record.fields.iter().any(|field| field.name == "payload"))
        };
        let is_for_payloads = |entry: &Entry| {
            matches!(entry.schema, WireSchema::Json(_)) && !entry.dialect.is_rows && !declares_payload(entry)
        };
        if catalog.options.framing == Framing::Bare
            && self.has_envelopes()
            && catalog.entries.iter().all(is_for_payloads)
        {
            catalog.options.framing = Framing::Connect;
        }
        catalog.message_types = self.list_message_types().collect();
        if !catalog.entries.is_empty() {
            return Ok(());
        }
        if self.is_empty() {
            return Err(CodecError::config("cannot infer a schema from zero messages; specify a schema"));
        }
        let reader = catalog.reader.clone();
        let create_untyped_entry = || {
            if let Some(reader) = &reader {
                return Entry::for_reader(reader);
            }
            let inferred = self.to_schema(layout, evolution);
            Ok(Entry { inferred: Some(inferred.clone()), ..Entry::new(WireSchema::Json(inferred.to_schema()?)) })
        };
        if catalog.options.framing != Framing::Connect {
            catalog.entries.push(create_untyped_entry()?);
            return Ok(());
        }
        // An envelope with an invalid schema is a malformed message, which the decoder reports at its position.
        let mut first_error = None;
        for text in self.envelopes.iter().map(String::as_bytes) {
            match if text == NULL_SCHEMA { create_untyped_entry() } else { create_connect_entry(text) } {
                Ok(entry) => catalog.entries.push(Entry { envelope: Some(text.to_vec()), ..entry }),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        if catalog.entries.is_empty() {
            return Err(first_error.unwrap_or_else(|| {
                CodecError::config("`framing` is `connect`, but no sampled message has a Connect envelope")
            }));
        }
        Ok(())
    }
}

/// A null payload is a tombstone.
fn get_untyped_payload<'a>(schema: &[u8], payload: &'a [u8]) -> Option<&'a [u8]> {
    (schema == NULL_SCHEMA && payload.trim_ascii() != b"null").then_some(payload)
}

pub(super) fn create_connect_entry(text: &[u8]) -> Result<Entry> {
    let schema = JsonSchema::from_connect(&String::from_utf8_lossy(text))
        .map_err(|error| CodecError::from_malformed_input(error).in_field("schema"))?;
    Ok(Entry { envelope: Some(text.to_vec()), ..Entry::new(WireSchema::Json(schema)) })
}
