//! The fields of JSON and Protobuf messages that have no column, and the column `__unknown` that keeps them.

mod column;
mod path;
mod restore;

use colstream_schema::Options;
pub(crate) use column::UnknownColumn;
pub(crate) use path::{FieldPath, PathStep};
pub(crate) use restore::{Children, Restorer, UnknownField};

use crate::Result;

/// How JSON keys that the schema does not declare, and unknown Protobuf fields, are handled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum UnknownFields {
    /// Decoding stores the field in the `__unknown` column, and encoding to the same format restores it.
    #[default]
    Keep,
    /// Drop the field.
    Ignore,
    /// Treat the message as malformed when decoding, and the row as invalid when encoding.
    Fail,
}

impl UnknownFields {
    /// Removes the option `unknownFields` from `options` and parses it.
    pub fn from_options(options: &mut Options) -> Result<Self> {
        let choices = [("keep", Self::Keep), ("ignore", Self::Ignore), ("fail", Self::Fail)];
        Ok(options.take_choice("unknownFields", &choices)?.unwrap_or_default())
    }
}

/// Whether a decoder or an encoder handles the key or the value. Both share one `__unknown` column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Scope {
    #[default]
    Value,
    /// Key paths start with `__key`.
    Key,
}

/// The reason for a malformed message under [`UnknownFields::Fail`].
pub(crate) const UNDECLARED: &str = "the schema does not declare this field, and `unknownFields` is `fail`";
