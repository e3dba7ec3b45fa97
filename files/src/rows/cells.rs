//! Formats the values of a column for CSV and tables: as in JSON lines, without the quotes.

use std::borrow::Cow;

use arrow_array::{ArrayRef, RecordBatch};
use colstream_codec::JsonRowWriter;

use crate::error::Cause;

pub(super) struct Cells {
    /// A line of `{"":value}` for each row.
    lines: String,
    /// The end offset of each line.
    ends: std::vec::IntoIter<usize>,
    position: usize,
    has_escapes: bool,
}

impl Cells {
    pub(super) fn new(column: &ArrayRef) -> Result<Self, Cause> {
        let batch = RecordBatch::try_from_iter([("", column.clone())])?;
        let mut lines = Vec::new();
        JsonRowWriter::new(batch.schema_ref())?.write(&batch, &mut lines)?;
        let ends: Vec<_> = memchr::memchr_iter(b'\n', &lines).collect();
        let has_escapes = memchr::memchr(b'\\', &lines).is_some();
        Ok(Self { lines: String::from_utf8(lines)?, ends: ends.into_iter(), position: 0, has_escapes })
    }

    /// Returns the next row's value as a string, or `None` for a null.
    #[inline]
    pub(super) fn next_cell(&mut self) -> Option<Cow<'_, str>> {
        let end = self.ends.next()?;
        let json = &self.lines[std::mem::replace(&mut self.position, end + 1) + r#"{"":"#.len()..end - 1];
        match json.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(text) if self.has_escapes && text.contains('\\') => {
                serde_json::from_str::<String>(json).ok().map(Cow::Owned)
            }
            Some(text) => Some(text.into()),
            None => (json != "null").then_some(json.into()),
        }
    }
}
