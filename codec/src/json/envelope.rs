//! Kafka Connect's envelope, `{"schema": ..., "payload": ...}`.

use std::ops::Range;

use colstream_schema::JsonSchema;

use super::scan::{self, expect, first_item, next_item, unexpected};
use crate::{CodecError, Result};

/// Returns the byte ranges of the schema and the payload in `message`.
pub(crate) fn split(message: &[u8]) -> Result<(Range<usize>, Range<usize>)> {
    let mut schema = None;
    let mut payload = None;
    let mut scratch = Vec::new();
    let (mut more, mut position) = first_item(message, expect(message, 0, b'{', "a Connect envelope")?, b'}');
    while more {
        let (key, start) = scan::read_key(message, position, &mut scratch)?;
        let range = match key.bytes() {
            b"schema" => &mut schema,
            b"payload" => &mut payload,
            _ => return Err(unexpected(message, position, "`schema` or `payload` in a Connect envelope")),
        };
        let end = scan::skip_value(message, start, 0)?;
        *range = Some(start..end);
        (more, position) = next_item(message, end, b'}')?;
    }
    scan::expect_end(message, position)?;
    schema.zip(payload).ok_or_else(|| CodecError::malformed("a Connect envelope requires both `schema` and `payload`"))
}

/// Returns true if the first key of `message` is an envelope key. It is much cheaper than a failed [`split`].
pub(crate) fn may_be_envelope(message: &[u8]) -> bool {
    let members = message.trim_ascii_start().strip_prefix(b"{").unwrap_or_default().trim_ascii_start();
    members.starts_with(b"\"schema\"") || members.starts_with(b"\"payload\"")
}

/// Returns the payload range without parsing, if `message` has exactly the layout that Connect writes for `schema`.
#[inline]
pub(crate) fn find_payload(schema: &[u8], message: &[u8]) -> Option<Range<usize>> {
    let payload = message.strip_prefix(b"{\"schema\":")?.strip_prefix(schema)?.strip_prefix(b",\"payload\":")?;
    payload.strip_suffix(b"}").map(|inner| message.len() - payload.len()..message.len() - payload.len() + inner.len())
}

/// Returns true if `text` is a valid Connect schema, as opposed to an ordinary field named `schema`.
pub(crate) fn is_schema(text: &[u8]) -> bool {
    text.starts_with(b"{") && str::from_utf8(text).is_ok_and(|text| JsonSchema::from_connect(text).is_ok())
}
