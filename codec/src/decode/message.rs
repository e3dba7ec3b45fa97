//! Decodes a single message, including its framing, new schemas, tombstones and error handling.

use super::{
    Decoder, Mode, Tombstones,
    catalog::MAX_ENVELOPE_SCHEMAS,
    inference::{NULL_SCHEMA, create_connect_entry},
    versions::SKIPPED,
};
use crate::{
    CodecError, ErrorKind, Framing, Messages, Result, SchemaEvolution, SchemaId,
    framing::{missing_prefix, read_id},
    framing_hint,
    json::envelope,
    limits::MAX_BYTES,
    origin::ValueOrigin,
    unknown::Scope,
};

#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub(super) payload: Option<&'a [u8]>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) version: Option<i64>,
    pub(super) origin: Option<ValueOrigin<'a>>,
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn from_block(messages: &'a Messages, index: usize) -> Self {
        Self {
            payload: messages.payload(index),
            key: messages.key(index),
            version: messages.version(index),
            origin: messages.get_origin(index),
        }
    }

    /// Returns the payload with its outer framing.
    pub(super) fn get_raw_payload(self) -> Option<&'a [u8]> {
        self.origin.and_then(ValueOrigin::get_message).or(self.payload)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Row,
    /// A tombstone under `Tombstones::Skip`, or a message whose type is not the selected one.
    Skipped,
    Malformed {
        has_row: bool,
    },
    /// The message was not consumed, and must be retried with the next batch.
    BatchFull,
}

/// The number of bytes decoded row by row between checks of the batch size. Each row adds `ROW_OVERHEAD_BYTES`.
const SIZE_CHECK_INTERVAL: usize = 32 << 10;
const ROW_OVERHEAD_BYTES: usize = 256;

impl Decoder {
    #[inline(never)]
    pub(super) fn decode_one(&mut self, message: Message<'_>) -> Result<Outcome> {
        let rows = self.batch.payload.len();
        self.batch.unknown.row = rows;
        let outcome = match message.payload {
            _ if let Some(error) = message.origin.and_then(ValueOrigin::get_error) => Err(error.clone()),
            Some(payload) if payload.len() > MAX_BYTES => Err(CodecError::too_large()),
            Some(payload) => self.decode_payload(payload, message),
            None => self.decode_tombstone(message),
        };
        let outcome = outcome.or_else(|error| self.recover(error, message, rows)).map_err(|error| {
            error.at_message(message.origin.map_or(self.consumed_count, ValueOrigin::get_message_index))
        })?;
        if outcome != Outcome::BatchFull {
            self.record_consumed(message.payload.map_or(0, <[u8]>::len));
        }
        Ok(outcome)
    }

    /// Records that a message of `len` bytes was consumed.
    #[inline(always)]
    pub(super) fn record_consumed(&mut self, len: usize) {
        self.consumed_count += 1;
        self.bytes_since_size_check += ROW_OVERHEAD_BYTES + len;
        if self.bytes_since_size_check >= SIZE_CHECK_INTERVAL.min(self.batch.max_bytes()) {
            self.bytes_since_size_check = 0;
            self.batch.check_size();
        }
    }

    /// Returns the error of `message` if it is malformed, and appends no row.
    pub(super) fn find_malformation(&mut self, message: Message<'_>) -> Option<CodecError> {
        let rows = self.batch.payload.len();
        self.batch.unknown.row = rows;
        let result = self.decode_payload(message.payload?, message);
        self.batch.truncate(rows);
        result.err().filter(CodecError::is_malformed_message).map(|error| self.add_framing_hint(error, message))
    }

    fn add_framing_hint(&self, error: CodecError, message: Message<'_>) -> CodecError {
        let may_be_framed = self.catalog.entries.last().is_some_and(|entry| entry.schema.format().is_some());
        if !may_be_framed || !matches!(error.kind(), ErrorKind::MalformedMessage | ErrorKind::UnknownSchema(_)) {
            return error;
        }
        let payload = message.payload.unwrap_or_default();
        framing_hint::add_hint(error, payload, self.versions.framing.name(), message.origin.is_some())
    }

    #[cold]
    fn recover(&mut self, error: CodecError, message: Message<'_>, rows: usize) -> Result<Outcome> {
        self.batch.truncate(rows);
        let error = self.add_framing_hint(error, message);
        let raw_payload = message.get_raw_payload();
        let close_batch = |decoder: &mut Self| {
            decoder.batch.close();
            Outcome::BatchFull
        };
        match self.catalog.options.mode {
            _ if error.kind() == ErrorKind::TooLarge && rows > 0 => Ok(close_batch(self)),
            Mode::DropMalformed if error.is_malformed_message() => {
                self.dropped_count += 1;
                Ok(Outcome::Malformed { has_row: false })
            }
            Mode::Permissive if error.is_malformed_message() => match self.batch.push_error(&error, raw_payload) {
                Err(_) if rows > 0 => Ok(close_batch(self)),
                pushed => pushed.map(|()| Outcome::Malformed { has_row: true }),
            },
            _ => Err(error),
        }
    }

    #[inline]
    fn decode_payload(&mut self, payload: &[u8], message: Message<'_>) -> Result<Outcome> {
        let (version, value) = match (self.versions.locate(payload, message.version), self.versions.framing) {
            (Some(located), _) => located,
            (None, Framing::Connect) => {
                let (schema, value) = envelope::split(payload)?;
                if payload[value.clone()] == *b"null" {
                    return self.decode_tombstone(message);
                }
                (self.resolve_envelope_version(&payload[schema])?, value)
            }
            _ => return self.decode_by_id(payload, message),
        };
        if self.catalog.options.cdc.is_some()
            && let Some(Some(program)) = self.versions.programs.get(version as usize)
            && program.is_inline_tombstone(&payload[value.clone()])
        {
            return self.decode_tombstone(message);
        }
        self.decode_value(version, &payload[value.clone()], message)
            .map_err(|error| error.with_byte_offset(value.start))
    }

    #[inline]
    fn decode_value(&mut self, version: u32, value: &[u8], message: Message<'_>) -> Result<Outcome> {
        match version {
            // Skipping a key would also drop its value.
            SKIPPED if self.catalog.scope == Scope::Key => {
                Err(CodecError::malformed("the message type is not the specified one"))
            }
            SKIPPED => Ok(Outcome::Skipped),
            _ => {
                self.versions.decode_message(
                    version,
                    value,
                    message.key,
                    &mut self.batch.payload,
                    &mut self.batch.unknown,
                )?;
                Ok(Outcome::Row)
            }
        }
    }

    /// Decodes a message with a new schema id or an unexpected prefix.
    #[cfg_attr(not(feature = "protobuf"), allow(clippy::match_single_binding, reason = "one arm is for Protobuf"))]
    fn decode_by_id(&mut self, payload: &[u8], message: Message<'_>) -> Result<Outcome> {
        let framing = self.versions.framing;
        let numbered = message.version.filter(|_| framing == Framing::Bare).map(|number| (SchemaId::Number(number), 0));
        if framing == Framing::Bare && numbered.is_none() {
            return Err(CodecError::config(
                "there are several event types, so messages need a schema id; set `framing`",
            ));
        }
        let (id, prefix) = numbered.or_else(|| read_id(framing, payload)).ok_or_else(|| missing_prefix(framing))?;
        let version = self.resolve_version(id)?;
        let (selected, indexes_len) = match version {
            #[cfg(feature = "protobuf")]
            version if version != SKIPPED => self.catalog.resolve_indexes(version, &payload[prefix..])?,
            _ => (version, 0),
        };
        let start = prefix + indexes_len;
        let outcome =
            self.decode_value(selected, &payload[start..], message).map_err(|error| error.with_byte_offset(start))?;
        // A schema without an id binds to `id` only after a message has decoded successfully.
        if version != SKIPPED {
            for sibling in Vec::from_iter(self.catalog.list_siblings(version)) {
                let bound_id = &mut self.catalog.entries[sibling as usize].id;
                self.has_new_schemas |= bound_id.is_none();
                bound_id.get_or_insert(id);
            }
        }
        self.versions.register_id(id, version);
        self.versions.register_indexes(version, &payload[prefix..start], selected);
        Ok(outcome)
    }

    fn resolve_version(&self, id: SchemaId) -> Result<u32> {
        if let Some(version) = self.versions.find(id) {
            return Ok(version);
        }
        if self.catalog.skipped_ids.contains(&id) {
            return Ok(SKIPPED);
        }
        if self.versions.framing != Framing::SingleObject
            && let Some(index) = self.catalog.entries.iter().position(|entry| entry.id.is_none())
        {
            return Ok(index as u32);
        }
        if self.catalog.rejected.contains(&id) {
            return Err(CodecError::malformed(format_args!("the message references {id}, which was not found")));
        }
        Err(CodecError::new(
            ErrorKind::UnknownSchema(id),
            format_args!("the message references {id}, which was not provided"),
        ))
    }

    fn resolve_envelope_version(&mut self, schema: &[u8]) -> Result<u32> {
        if let Some(version) = self.versions.find_envelope(schema) {
            return Ok(version);
        }
        if self.catalog.entries.iter().all(|entry| entry.envelope.is_none()) {
            // A configured schema overrides the schema of every envelope.
            self.versions.cache_envelope(schema, self.versions.latest());
            return Ok(self.versions.latest());
        }
        if self.catalog.entries.len() >= MAX_ENVELOPE_SCHEMAS {
            return Err(CodecError::config(format_args!(
                "the number of distinct Connect envelope schemas exceeds the limit of {MAX_ENVELOPE_SCHEMAS}"
            )));
        }
        if schema == NULL_SCHEMA {
            return Err(CodecError::new(
                ErrorKind::SchemaChanged,
                "the Connect envelope has a null schema, and the sample had no such message to infer types from",
            ));
        }
        let mut catalog = self.catalog.clone();
        catalog.entries.insert(0, create_connect_entry(schema)?);
        self.replace_catalog(catalog, SchemaEvolution::Fixed)?;
        Ok(0)
    }

    fn decode_tombstone(&mut self, message: Message<'_>) -> Result<Outcome> {
        match self.catalog.options.tombstones {
            Tombstones::Skip => Ok(Outcome::Skipped),
            Tombstones::Fail if !self.batch.accepts_null => Err(CodecError::new(
                ErrorKind::Tombstone,
                "the message is a tombstone (null value); set the option `tombstones` to `keep` or `skip`",
            )),
            _ => {
                let row = self.batch.payload.len();
                let has_key = self.versions.has_pairs && message.key.is_some();
                let version = match message.version {
                    Some(number) if has_key => self.resolve_version(SchemaId::Number(number))?,
                    _ => self.versions.latest(),
                };
                match self.versions.programs.get_mut(version as usize) {
                    Some(Some(program)) => {
                        program.decode_tombstone(message.key, &mut self.batch.payload, &mut self.batch.unknown)?;
                    }
                    _ => self.batch.payload.push_null(),
                }
                self.batch.mark_tombstone(row);
                Ok(Outcome::Row)
            }
        }
    }
}
