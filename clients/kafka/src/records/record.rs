//! One record of message format 2.

use std::ops::Range;

use super::varint;

/// A record. Its key and its value are ranges of [`RecordSet::data`](super::RecordSet::data).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The offset.
    pub offset: i64,
    /// The timestamp in milliseconds since the Unix epoch, or -1.
    pub timestamp: i64,
    /// The key.
    pub key: Option<Range<usize>>,
    /// The value, which is `None` for a tombstone.
    pub value: Option<Range<usize>>,
    /// The headers, which are validated only when they are iterated.
    pub headers: Headers<'a>,
}

/// The names and values of a record's headers, in order and with duplicates. A name need not be UTF-8.
#[derive(Debug, Clone)]
pub struct Headers<'a> {
    /// It ends where the record ends.
    bytes: &'a [u8],
    position: usize,
    count: usize,
}

impl<'a> Record<'a> {
    /// Parses the record at `position` and advances `position`. The offset and the timestamp are relative to the batch.
    #[inline(always)]
    pub(super) fn parse(bytes: &'a [u8], position: &mut usize) -> Option<Self> {
        let Range { start, end } = read_field(bytes, position).ok()??;
        let bytes = &bytes[..end];
        // The first byte has the attributes, of which none is defined.
        let mut cursor = start + 1;
        let timestamp = varint::read(bytes, &mut cursor)?;
        let offset = varint::read(bytes, &mut cursor)?;
        let key = read_field(bytes, &mut cursor).ok()?;
        let value = read_field(bytes, &mut cursor).ok()?;
        let count = usize::try_from(varint::read(bytes, &mut cursor)?).ok()?;
        let headers = Headers { bytes, position: cursor, count };
        ((count == 0) == (cursor == end)).then_some(Self { offset, timestamp, key, value, headers })
    }
}

impl Headers<'_> {
    /// Returns true if no header remains.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Result<(&'a [u8], Option<&'a [u8]>), &'static str>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        let bytes = self.bytes;
        if let Ok(Some(name)) = read_field(bytes, &mut self.position)
            && let Ok(value) = read_field(bytes, &mut self.position)
            && (self.count > 0 || self.position == bytes.len())
        {
            return Some(Ok((&bytes[name], value.map(|value| &bytes[value]))));
        }
        self.count = 0;
        Some(Err("a record has malformed headers"))
    }
}

struct OutOfBounds;

/// Reads a length, and returns the range of that many bytes after it. As in Java, any negative length is null.
#[inline(always)]
fn read_field(bytes: &[u8], position: &mut usize) -> Result<Option<Range<usize>>, OutOfBounds> {
    let Ok(len) = usize::try_from(varint::read(bytes, position).ok_or(OutOfBounds)?) else { return Ok(None) };
    let start = *position;
    if len > bytes.len() - start {
        return Err(OutOfBounds);
    }
    *position += len;
    Ok(Some(start..*position))
}

/// The complete records at the start of a buffer that may end within a record.
#[derive(Default)]
pub(super) struct CompletePrefix {
    pub(super) len: usize,
    pub(super) record_count: u32,
    /// The offset delta of the last record, if it is valid.
    pub(super) last_offset_delta: Option<i64>,
    /// The size of the next record, or 0 if even its length is cut off.
    pub(super) next_record_bytes: usize,
}

impl CompletePrefix {
    pub(super) fn find(bytes: &[u8]) -> Result<Self, &'static str> {
        const INVALID_LENGTH: &str = "a record has an invalid length";
        let mut prefix = Self::default();
        let mut last_start = 0;
        loop {
            let mut position = prefix.len;
            let size = match varint::read(bytes, &mut position) {
                Some(len) => usize::try_from(len).map_err(|_| INVALID_LENGTH)?.saturating_add(position - prefix.len),
                None if bytes.len() - prefix.len < varint::MAX_BYTES => break,
                None => return Err(INVALID_LENGTH),
            };
            if size > bytes.len() - prefix.len {
                prefix.next_record_bytes = size;
                break;
            }
            last_start = prefix.len;
            prefix.len += size;
            prefix.record_count += 1;
        }
        prefix.last_offset_delta = Record::parse(&bytes[..prefix.len], &mut last_start).map(|record| record.offset);
        Ok(prefix)
    }
}
