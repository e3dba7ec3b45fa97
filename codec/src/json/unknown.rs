//! Moves values between JSON messages and the column `__unknown`.
//!
//! The parser records only the byte range of an unknown value. Its path is computed afterwards, so messages without
//! unknown fields have no overhead.

use std::ops::Range;

use foldhash::HashMap;

use super::{
    scan::{self, byte_at, expect, first_item, next_item, skip_whitespace},
    text::write_string,
};
use crate::{
    Result,
    unknown::{Children, FieldPath, PathStep, UnknownColumn, UnknownField},
};

/// The values of one message that have no column.
#[derive(Default)]
pub(super) struct UnknownSpans {
    /// In message order.
    pub(super) values: Vec<Range<usize>>,
    /// The start of the key of each value that is a member of the top-level object.
    pub(super) root_keys: Vec<usize>,
    /// The start of each union wrapper object. Wrappers are omitted from paths.
    pub(super) wrappers: Vec<usize>,
    path: FieldPath,
}

impl UnknownSpans {
    pub(super) fn clear(&mut self) {
        self.values.clear();
        self.root_keys.clear();
        self.wrappers.clear();
    }

    /// Discards the entries at or after `position`, before that input is parsed again.
    pub(super) fn rewind(&mut self, position: usize) {
        while self.values.pop_if(|value| value.start >= position).is_some() {}
        while self.root_keys.pop_if(|key| *key >= position).is_some() {}
        while self.wrappers.pop_if(|wrapper| *wrapper >= position).is_some() {}
    }

    /// Adds the values to the current row of `column`. `message` is their message's range in `bytes`.
    pub(super) fn collect(&mut self, bytes: &[u8], message: Range<usize>, column: &mut UnknownColumn) -> Result<()> {
        if self.values.is_empty() {
            return Ok(());
        }
        let mut scratch = Vec::new();
        let mut push = |path: &FieldPath, value: Range<usize>, column: &mut UnknownColumn| {
            column.push(path, message.len(), |out| scan::append_compact(&bytes[value], out))
        };
        if self.root_keys.len() == self.values.len() {
            for (&key, value) in self.root_keys.iter().zip(&self.values) {
                self.path.reset(column.scope);
                self.path.push_name(scan::read_key(bytes, key, &mut scratch)?.0.bytes());
                push(&self.path, value.clone(), column)?;
            }
            return Ok(());
        }
        self.path.reset(column.scope);
        let mut finder = PathFinder { bytes, wrappers: &self.wrappers, path: &mut self.path, scratch, column };
        finder.visit(skip_whitespace(bytes, message.start), &self.values, &mut push)
    }
}

struct PathFinder<'a> {
    bytes: &'a [u8],
    wrappers: &'a [usize],
    path: &'a mut FieldPath,
    scratch: Vec<u8>,
    column: &'a mut UnknownColumn,
}

impl PathFinder<'_> {
    /// Calls `push` for each of `values`, which must all be inside the value at `start`.
    fn visit(
        &mut self,
        start: usize,
        mut values: &[Range<usize>],
        push: &mut impl FnMut(&FieldPath, Range<usize>, &mut UnknownColumn) -> Result<()>,
    ) -> Result<()> {
        if let Some(value) = values.first().filter(|value| value.start == start) {
            return push(self.path, value.clone(), self.column);
        }
        let bytes = self.bytes;
        let close = byte_at(self.bytes, start) + 2;
        // The children that contain some of `values`. A repeated key replaces the earlier one, as it does in the columns.
        let mut children = Vec::new();
        let mut child_indexes = HashMap::default();
        let (mut more, mut position) = first_item(bytes, start + 1, close);
        for index in 0.. {
            if !more {
                break;
            }
            let mut name = None;
            if close == b'}' {
                let key;
                (key, position) = scan::read_key(bytes, position, &mut self.scratch)?;
                if let Some(replaced) = child_indexes.remove(key.bytes()) {
                    children[replaced] = None;
                }
                name = Some(key.bytes());
            }
            let end = scan::skip_value(bytes, position, 0)?;
            if let Some(inside @ [_, ..]) = values.split_off(..values.partition_point(|value| value.start < end)) {
                if let Some(name) = name {
                    child_indexes.insert(name.to_vec(), children.len());
                }
                children.push(Some((name.map(<[u8]>::to_vec), index, position, inside)));
            }
            (more, position) = next_item(bytes, end, close)?;
        }
        let parent_len = self.path.len();
        let is_wrapper = self.wrappers.binary_search(&start).is_ok();
        for (name, index, position, inside) in children.into_iter().flatten() {
            match name {
                _ if is_wrapper => {}
                Some(name) => self.path.push_name(&name),
                None => self.path.push_index(index),
            }
            self.visit(position, inside, push)?;
            self.path.truncate(parent_len);
        }
        Ok(())
    }
}

/// Returns the keys of a JSON object, each with the JSON text of its value.
pub(crate) fn parse_members(bytes: &[u8]) -> Result<Vec<(String, &[u8])>> {
    let mut members = Vec::new();
    let mut scratch = Vec::new();
    let (mut more, mut position) = first_item(bytes, expect(bytes, 0, b'{', "a JSON object")?, b'}');
    while more {
        let (key, start) = scan::read_key(bytes, position, &mut scratch)?;
        let end = scan::skip_value(bytes, start, 0)?;
        members.push((String::from_utf8_lossy(key.bytes()).into_owned(), &bytes[start..end]));
        (more, position) = next_item(bytes, end, b'}')?;
    }
    scan::expect_end(bytes, position)?;
    Ok(members)
}

/// Appends the value at `start` with `fields` inserted, and returns its end. `depth` is the length of the path to the
/// value.
pub(crate) fn restore(
    bytes: &[u8],
    start: usize,
    fields: &[UnknownField<'_>],
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<usize> {
    let open = byte_at(bytes, start);
    if let [field] = fields
        && field.steps.len() == depth
    {
        let end = scan::skip_value(bytes, start, 0)?;
        // A message that had no column was decoded as a row of nulls.
        let is_empty_row =
            depth == 0 && open == b'{' && parse_members(bytes)?.iter().all(|(_, value)| value == b"null");
        if open != b'n' && !is_empty_row {
            return Err(field.reject("the row already has a value at that path"));
        }
        scan::append_compact(field.value, out);
        return Ok(end);
    }
    let mut children = Children::new(fields, depth)?;
    if !matches!(open, b'{' | b'[') {
        return Err(fields[0].reject("its parent is null in the row, or is not an object or an array"));
    }
    let close = open + 2;
    let mut scratch = Vec::new();
    let mut item_count = 0;
    let (mut more, mut position) = first_item(bytes, start + 1, close);
    out.push(open);
    while more {
        if item_count > 0 {
            out.push(b',');
        }
        let mut step = PathStep::Index(item_count);
        if open == b'{' {
            let (key, value_start) = scan::read_key(bytes, position, &mut scratch)?;
            out.extend_from_slice(&bytes[position..value_start]);
            (step, position) = (PathStep::Name(key.bytes().to_vec()), value_start);
        }
        let end = if let Some(inside) = children.take(&step) {
            restore(bytes, position, inside, depth + 1, out)?
        } else {
            scan::skip_value(bytes, position, 0).inspect(|&end| out.extend_from_slice(&bytes[position..end]))?
        };
        (more, position) = next_item(bytes, end, close)?;
        item_count += 1;
    }
    for remaining in children.into_remaining() {
        let (step, field) = remaining?;
        let (PathStep::Name(name), b'{') = (step, open) else {
            return Err(field.reject("the row has no such object or array item"));
        };
        if item_count > 0 {
            out.push(b',');
        }
        write_string(name, out);
        out.push(b':');
        scan::append_compact(field.value, out);
        item_count += 1;
    }
    out.push(close);
    Ok(position)
}
