//! Decoder options.

use colstream_schema::{Options, TableOptions};

use super::Cdc;
use crate::{Framing, JsonBytes, Result, UnknownFields};

/// How a malformed message is handled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Mode {
    /// Fail with an error.
    #[default]
    FailFast,
    /// Emit a row with null payload columns and `__error`, a struct of the `reason` and the raw `payload`.
    Permissive,
    /// Drop the message and count it.
    DropMalformed,
}

impl Mode {
    /// The values of the option `mode`.
    pub const NAMES: [(&str, Self); 3] =
        [("FAILFAST", Self::FailFast), ("PERMISSIVE", Self::Permissive), ("DROPMALFORMED", Self::DropMalformed)];
}

/// How a message with a null value is handled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Tombstones {
    /// Emit a null `value` if that column is nullable. Otherwise fail, in every [`Mode`].
    #[default]
    Fail,
    /// Emit a row with null payload columns and the Boolean column `__tombstone` set to true.
    Keep,
    /// Drop the message.
    Skip,
}

/// Options of a [`Decoder`](crate::Decoder). Each field is documented with its option name.
///
/// ```
/// use colstream_codec::{DecodeOptions, Decoder, Mode};
///
/// let mut options = DecodeOptions::default();
/// options.mode = Mode::DropMalformed;
/// options.batch_rows = 1024;
/// let builder = Decoder::builder().with_options(options);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// `mode`: how malformed messages are handled.
    pub mode: Mode,
    /// `tombstones`: how messages with a null value are handled.
    pub tombstones: Tombstones,
    /// `cdc`: the format of the change events to flatten into rows. Set it with [`Self::set_cdc`].
    pub cdc: Option<Cdc>,
    /// `unknownFields`: how fields that the schema does not declare are handled.
    pub unknown_fields: UnknownFields,
    /// `framing`: the prefix or envelope around each value.
    pub framing: Framing,
    /// `columns`: the columns to decode, or `None` for all. A nested field is written as `a.b`.
    pub columns: Option<Vec<String>>,
    /// The only record type to decode, or `None` for all. The messages of other types are skipped.
    pub message: Option<String>,
    /// Whether the latest version of each type is its reader schema, as with `readerSchema=latest`.
    pub uses_latest_as_reader: bool,
    /// `jsonBytes`: the encoding of bytes in JSON strings. If `None`, it is base64, and an ambiguous string from
    /// Pulsar's Python client is an error.
    pub json_bytes: Option<JsonBytes>,
    /// `batchRows`: the maximum number of rows in a batch.
    pub batch_rows: usize,
    /// `batchBytes`: the size in Arrow, in bytes, at which a batch is full.
    pub batch_bytes: usize,
    /// Options for the mapping of wire types to Arrow types.
    pub table: TableOptions,
}

impl Default for DecodeOptions {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            tombstones: Tombstones::default(),
            cdc: None,
            unknown_fields: UnknownFields::default(),
            framing: Framing::default(),
            columns: None,
            message: None,
            uses_latest_as_reader: false,
            json_bytes: None,
            batch_rows: 8192,
            batch_bytes: 16 << 20,
            table: TableOptions::default(),
        }
    }
}

impl DecodeOptions {
    /// Removes the decoder options from `options` and parses them.
    pub fn from_options(options: &mut Options) -> Result<Self> {
        let default = Self::default();
        let tombstones = [("fail", Tombstones::Fail), ("keep", Tombstones::Keep), ("skip", Tombstones::Skip)];
        let tombstones = options.take_choice("tombstones", &tombstones)?;
        let mut parsed = Self {
            mode: options.take_choice("mode", &Mode::NAMES)?.unwrap_or_default(),
            tombstones: default.tombstones,
            cdc: None,
            unknown_fields: UnknownFields::from_options(options)?,
            framing: options.take_choice("framing", &Framing::NAMES)?.unwrap_or_default(),
            columns: options.take("columns").map(|list| list.split(',').map(|path| path.trim().to_owned()).collect()),
            json_bytes: JsonBytes::from_options(options)?,
            batch_rows: options.take_number("batchRows")?.map_or(default.batch_rows, std::num::NonZero::<usize>::get),
            batch_bytes: options
                .take_number("batchBytes")?
                .map_or(default.batch_bytes, std::num::NonZero::<usize>::get),
            table: TableOptions::from_options(options)?,
            ..default
        };
        if let Some(cdc) = options.take_choice("cdc", &[(Cdc::Debezium.name(), Cdc::Debezium)])? {
            parsed.set_cdc(cdc);
        }
        parsed.tombstones = tombstones.unwrap_or(parsed.tombstones);
        Ok(parsed)
    }

    /// Flattens change events, with Connect's types. Tombstones are skipped unless they are kept, since each repeats a delete.
    pub fn set_cdc(&mut self, cdc: Cdc) {
        self.cdc = Some(cdc);
        self.table.connect_types = true;
        self.table.times_as_durations = true;
        if self.tombstones == Tombstones::Fail {
            self.tombstones = Tombstones::Skip;
        }
    }
}
