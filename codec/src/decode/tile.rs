//! Splits a block into tiles: consecutive messages that are decoded together.

use std::{cell::RefCell, ops::Range};

use super::{
    pairs::Keys,
    versions::{SKIPPED, Versions},
};
use crate::{
    Framing, Messages,
    raw::{Padded, dispatch_cpu},
};

/// The byte range of one message value within a tile, and its schema version.
#[derive(Clone, Copy, Default)]
pub(crate) struct Body {
    pub(crate) start: u32,
    pub(crate) end: u32,
    pub(crate) version: u32,
}

impl Body {
    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub(crate) struct Tile<'a> {
    pub(crate) data: Padded<'a>,
    pub(crate) bodies: &'a [Body],
    /// Set only for `KEY_VALUE` schemas.
    pub(super) keys: Option<Keys<'a>>,
    /// The indexes of the bodies whose rows are placeholders, if the caller accepts any.
    pub(super) placeholders: Option<&'a RefCell<Vec<usize>>>,
}

impl<'a> Tile<'a> {
    pub(crate) fn new(data: Padded<'a>, bodies: &'a [Body]) -> Self {
        Self { data, bodies, keys: None, placeholders: None }
    }

    /// Declares that the row of the body at `index` has arbitrary values, because its message appears to be malformed.
    /// Returns false if the tile must end before that body instead.
    pub(crate) fn try_add_placeholder(&self, index: usize) -> bool {
        let Some(mut indexes) = self.placeholders.map(RefCell::borrow_mut) else { return false };
        match indexes.binary_search(&index) {
            Ok(_) => {}
            Err(_) if indexes.len() >= self.bodies.len() / MIN_ROWS_PER_PLACEHOLDER => return false,
            Err(position) => indexes.insert(position, index),
        }
        true
    }

    /// Returns the first `count` bodies with their indexes, except those of placeholders.
    #[cfg(feature = "protobuf")]
    pub(crate) fn iter_decoded(&self, count: usize) -> impl Iterator<Item = (usize, &Body)> {
        let is_placeholder = |index| self.placeholders.is_some_and(|indexes| indexes.borrow().contains(&index));
        self.bodies[..count].iter().enumerate().filter(move |&(index, _)| !is_placeholder(index))
    }

    pub(super) fn has_one_version(&self) -> bool {
        let first = self.bodies.first().map_or(0, |body| body.version);
        self.bodies.iter().fold(true, |is_same, body| is_same & (body.version == first))
    }

    pub(super) fn slice(&self, start: usize, len: usize) -> Self {
        let keys = self.keys.map(|keys| Keys { first_index: keys.first_index + start, ..keys });
        Self { data: self.data, bodies: &self.bodies[start..][..len], keys, placeholders: None }
    }
}

pub(super) const MAX_TILE_ROWS: usize = 256;
/// The tile size that stays in the CPU cache across the column loops.
const TARGET_TILE_BYTES: usize = 96 << 10;
/// Large messages consist mostly of bytes that are copied once, so this many may exceed `TARGET_TILE_BYTES`.
const MIN_TILE_ROWS: usize = 32;
const MIN_TILE_ROWS_AFTER_ERRORS: usize = 16;
const MAX_TILE_BYTES: usize = 2 << 20;
/// Replacing a placeholder moves the rows after it, so ending the tile is faster if they are more frequent.
const MIN_ROWS_PER_PLACEHOLDER: usize = 12;

pub(super) struct Tiler {
    pub(super) bodies: Vec<Body>,
    /// The index of each body among the messages of the tile, which may include tombstones.
    pub(super) row_indexes: Vec<u32>,
    /// The indexes, among the messages of the tile, of those whose type is skipped.
    pub(super) skipped_indexes: Vec<usize>,
    pub(super) padding: Vec<u8>,
    pub(super) placeholders: RefCell<Vec<usize>>,
    /// Follows the distance between malformed messages, because the work on the messages after one is discarded.
    max_rows: usize,
    /// The number of messages decoded in tiles since the last failure.
    run_len: usize,
}

impl Tiler {
    pub(super) fn new() -> Self {
        Self {
            bodies: Vec::new(),
            row_indexes: Vec::new(),
            skipped_indexes: Vec::new(),
            padding: Vec::new(),
            placeholders: RefCell::default(),
            max_rows: MAX_TILE_ROWS,
            run_len: MAX_TILE_ROWS,
        }
    }

    /// Records that a tile decoded `count` messages, and whether the next one failed.
    pub(super) fn record_outcome(&mut self, count: usize, has_failed: bool) {
        self.run_len = (self.run_len + count).min(8 * MAX_TILE_ROWS);
        if has_failed || self.run_len > self.max_rows {
            let mean = (7 * self.max_rows + self.run_len) / 8;
            self.max_rows = mean.clamp(MIN_TILE_ROWS_AFTER_ERRORS, MAX_TILE_ROWS);
        }
        if has_failed {
            self.run_len = 0;
        }
    }

    /// Returns true if recent tiles failed within their first few messages.
    pub(super) fn is_failing(&self) -> bool {
        self.max_rows == MIN_TILE_ROWS_AFTER_ERRORS
    }

    /// Keeps the first `body_count` bodies, and returns the number of messages before the next body.
    pub(super) fn truncate(&mut self, body_count: usize) -> usize {
        let row = self.row_indexes.get(body_count).map_or(body_count, |&row| row as usize);
        let count = self.skipped_indexes.iter().fold(row, |index, &skipped| index + usize::from(skipped <= index));
        self.bodies.truncate(body_count);
        self.row_indexes.truncate(body_count);
        self.skipped_indexes.truncate(count - row);
        count
    }

    /// Removes the bodies of skipped types, which then do not count in `row_indexes`.
    pub(super) fn remove_skipped_types(&mut self) {
        let mut kept_count = 0;
        for index in 0..self.row_indexes.len() {
            let (body, row) = (self.bodies[index], self.row_indexes[index]);
            if body.version == SKIPPED {
                self.skipped_indexes.push(row as usize);
            } else {
                self.bodies[kept_count] = body;
                self.row_indexes[kept_count] = row - self.skipped_indexes.len() as u32;
                kept_count += 1;
            }
        }
        self.bodies.truncate(self.bodies.len() - self.skipped_indexes.len());
        self.row_indexes.truncate(kept_count);
    }

    /// Collects the next messages up to the first that needs row-by-row decoding. Returns their count and byte range.
    pub(super) fn next_tile(
        &mut self,
        messages: &Messages,
        versions: &Versions,
        max_rows: usize,
        max_bytes: usize,
        accepts_null: bool,
    ) -> (usize, Range<usize>) {
        let first = messages.position;
        let scale = if self.max_rows == MAX_TILE_ROWS { versions.get_tile_scale() } else { 1 };
        let (starts, ends) = (
            &messages.starts[first..],
            &messages.ends[first..][..messages.len().min(max_rows).min(scale * self.max_rows)],
        );
        let base = starts[0];
        let count_within = |bytes: usize| ends.partition_point(|&end| (end - base) as usize <= bytes.min(max_bytes));
        let mut count = count_within(scale * TARGET_TILE_BYTES).max(count_within(MAX_TILE_BYTES).min(MIN_TILE_ROWS));
        let spans =
            starts.iter().zip(&ends[..count]).map(move |(start, end)| ((start - base) as u32, (end - base) as u32));
        self.bodies.clear();
        self.row_indexes.clear();
        self.placeholders.get_mut().clear();
        if versions.framing == Framing::Bare
            && messages.nulls.is_none()
            && messages.versions.is_none()
            && let Some(version) = versions.default_version
        {
            dispatch_cpu!(|_| self.bodies.extend(spans.map(move |(start, end)| Body { start, end, version })));
        } else if messages.nulls.is_none()
            && versions.locate_all(&messages.data[base as usize..], spans.clone(), &mut self.bodies)
        {
            self.row_indexes.extend(0..count as u32);
        } else {
            self.bodies.clear();
            for (index, (start, _)) in spans.enumerate() {
                match messages
                    .payload(first + index)
                    .map(|message| versions.locate(message, messages.version(first + index)))
                {
                    Some(Some((version, value))) => {
                        self.bodies.push(Body {
                            start: start + value.start as u32,
                            end: start + value.end as u32,
                            version,
                        });
                        self.row_indexes.push(index as u32);
                    }
                    None if accepts_null => {}
                    _ => {
                        count = index;
                        break;
                    }
                }
            }
        }
        (count, base as usize..ends[..count].last().map_or(base, |&end| end) as usize)
    }
}
