//! UUIDs as the 36 characters that Kafka's `UUIDSerializer` writes.

use uuid::{Uuid, fmt::Hyphenated};

use crate::{
    CodecError, Result,
    encode::{BinaryValues, ValidityPrefix},
    error::excerpt,
};

/// Returns `text` if it is a hyphenated UUID.
pub(crate) fn validate_uuid(text: &[u8]) -> Result<&[u8]> {
    if text.len() == Hyphenated::LENGTH && Uuid::try_parse_ascii(text).is_ok() {
        return Ok(text);
    }
    Err(CodecError::malformed(format_args!("{} is not a UUID of 36 characters", excerpt(text))))
}

pub(crate) fn validate_uuids(values: &BinaryValues, prefix: &ValidityPrefix) -> Result<()> {
    for row in (0..values.len()).filter(|&row| prefix.is_valid(row)) {
        validate_uuid(values.value(row)).map_err(|error| error.at_row(row as u64))?;
    }
    Ok(())
}

/// Formats each 16 of `bytes`.
pub(crate) fn format_uuids(bytes: &[u8]) -> Result<BinaryValues> {
    let uuids = bytes.as_chunks().0;
    BinaryValues::collect(uuids.len(), |row, out| {
        out.extend(Uuid::from_bytes(uuids[row]).hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes());
        Ok(())
    })
}
