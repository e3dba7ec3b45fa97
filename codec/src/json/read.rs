//! Reads JSON objects and arrays into columns.

use super::{
    node::{Dialect, Kind, Node, Record},
    prediction::END,
    scan::{self, byte_at, bytes_from, expect, first_item, next_item, skip_whitespace, unexpected},
    short_scalar::read_short_scalar,
    skip::skip_scalars,
    unknown::UnknownSpans,
};
use crate::{
    CodecError, ErrorKind, Result, UnknownFields,
    column::{Builder, Values},
    raw::ByteColumn,
    unknown::UNDECLARED,
};

/// The field index that `find_field` returns for a union wrapper object.
const WRAPPER: usize = END - 1;

/// Each method reads the value at a position, appends one row to its builder, and returns the position after the value.
pub(super) struct Parser<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) dialect: Dialect,
    pub(super) scratch: &'a mut Vec<u8>,
    pub(super) unknown: &'a mut UnknownSpans,
    pub(super) message_start: usize,
    /// Whether some input bypassed the UTF-8 validation of the columns. `unknown` has spans only if this is set.
    pub(super) has_unchecked_text: bool,
    /// Whether a union branch is being tried, in which case an unknown key rejects the branch.
    pub(super) is_probing: bool,
}

impl<'a> Parser<'a> {
    pub(super) fn new(
        bytes: &'a [u8],
        dialect: Dialect,
        scratch: &'a mut Vec<u8>,
        unknown: &'a mut UnknownSpans,
    ) -> Self {
        unknown.clear();
        Self { bytes, dialect, scratch, unknown, message_start: 0, has_unchecked_text: false, is_probing: false }
    }

    #[inline]
    pub(super) fn read_message(&mut self, root: &mut Node, start: usize, builder: &mut Builder) -> Result<usize> {
        self.message_start = start;
        match &mut root.kind {
            Kind::Record(record) if byte_at(self.bytes, start) == b'{' && !record.fields.is_empty() => {
                self.read_record(record, start, builder)
            }
            Kind::Record(record) if record.non_object.is_some() || record.skips_non_object => {
                self.read_any_message(record, skip_whitespace(self.bytes, start), builder)
            }
            _ => self.read_any_value(root, start, builder),
        }
    }

    /// Reads a message under an inferred schema that has a column for non-object messages.
    #[inline(never)]
    fn read_any_message(&mut self, record: &mut Record, start: usize, builder: &mut Builder) -> Result<usize> {
        match byte_at(self.bytes, start) {
            b'{' if !record.fields.is_empty() => return self.read_record(record, start, builder),
            b'n' if !record.fields.is_empty() => return Err(unexpected(self.bytes, start, "an object")),
            _ => {}
        }
        let columns = builder.push_structs(1);
        for (index, column) in columns.iter_mut().enumerate() {
            if record.non_object.as_ref().is_none_or(|(message_index, _)| *message_index != index) {
                column.push_null();
            }
        }
        match &mut record.non_object {
            Some((index, node)) => self.read_any_value(node, start, &mut columns[*index]),
            None => self.skip(start),
        }
    }

    /// Handles only the common representations of common types, so that the loops that inline it stay small.
    #[inline(always)]
    fn read_value(&mut self, node: &mut Node, position: usize, builder: &mut Builder) -> Result<usize> {
        if let Some(window) = self.bytes.get(position..).and_then(<[u8]>::first_chunk::<32>) {
            if node.nullable && window.starts_with(b"null") {
                builder.push_null();
                return Ok(position + 4);
            }
            match (&mut node.kind, &mut builder.values) {
                (Kind::Text, Values::Bytes(column)) if window[0] == b'"' => return self.read_string(position, column),
                (Kind::Record(record), _) if window[0] == b'{' => {
                    return self.read_record(record, position, builder).map_err(|error| error.at_byte(position));
                }
                _ => {
                    if let Some(len) = read_short_scalar(node, window, builder) {
                        return Ok(position + len);
                    }
                }
            }
        }
        self.read_any_value(node, position, builder)
    }

    #[inline(always)]
    fn read_string(&self, quote: usize, column: &mut ByteColumn) -> Result<usize> {
        let end = scan::find_unescaped_end(self.bytes, quote + 1);
        if byte_at(self.bytes, end) == b'"' {
            return column.push_prefix(&self.bytes[quote + 1..], end - quote - 1).map(|()| end + 1);
        }
        column.push_with(|out| scan::unescape(self.bytes, quote + 1, end, out))
    }

    #[inline(never)]
    pub(super) fn read_any_value(&mut self, node: &mut Node, position: usize, builder: &mut Builder) -> Result<usize> {
        let position = skip_whitespace(self.bytes, position);
        let first = byte_at(self.bytes, position);
        if first == b'n' && node.nullable && bytes_from(self.bytes, position).starts_with(b"null") {
            builder.push_null();
            return Ok(position + 4);
        }
        if first == b'{'
            && let Some(start) =
                node.branch_names.as_ref().and_then(|names| names.find_wrapped(self.bytes, position, self.scratch))
        {
            let row_count = builder.len();
            match self.read_wrapper(position, |parser| parser.read_unwrapped_value(node, start, builder)) {
                // The wrapper key may be an ordinary key of the map.
                Err(_) if matches!(node.kind, Kind::Map(_)) => self.roll_back(position, row_count, builder),
                result => return result,
            }
        }
        self.read_unwrapped_value(node, position, builder)
    }

    #[inline(always)]
    fn read_unwrapped_value(&mut self, node: &mut Node, position: usize, builder: &mut Builder) -> Result<usize> {
        match (&mut node.kind, byte_at(self.bytes, position), &mut builder.values) {
            (Kind::Text, b'"', Values::Bytes(column)) => self.read_string(position, column),
            (Kind::Record(record), b'{', _) => self.read_record(record, position, builder),
            (Kind::List(item), b'[', _) => self.read_list(item, position, builder),
            (Kind::Map(pair), b'{', _) => self.read_map(pair, position, builder),
            (Kind::Map(pair), b'[', _) if !node.is_inferred => self.read_map(pair, position, builder),
            (Kind::Union(union), ..) => self.read_union(union, position, builder),
            (kind, ..) if node.is_inferred => self.read_inferred_leaf(kind, position, builder),
            (kind, ..) => self.read_leaf(kind, position, builder),
        }
        .map_err(|error| error.at_byte(position))
    }

    #[inline(never)]
    fn read_record(&mut self, record: &mut Record, open: usize, builder: &mut Builder) -> Result<usize> {
        let bytes = self.bytes;
        let columns = builder.push_structs(1);
        record.visit += 1;
        let mut position = open + 1;
        let mut previous = END;
        let mut absent_count = record.fields.len();
        loop {
            let prediction = record.fields.get(previous).map_or(&record.first, |field| &field.next);
            (previous, position) = if prediction.matches(bytes, position) {
                (prediction.field, position + prediction.len)
            } else {
                self.find_field(record, previous, position)?
            };
            let Some(field) = record.fields.get_mut(previous) else { break };
            let is_repeated = std::mem::replace(&mut field.seen, record.visit) == record.visit;
            if field.target.is_none() && !is_repeated {
                if let Some(run) = skip_scalars(record, previous, bytes, position) {
                    (previous, position, absent_count) = (run.last_field, run.end, absent_count - run.field_count);
                    self.has_unchecked_text = true;
                    continue;
                }
                let result = self.skip(skip_whitespace(bytes, position));
                position = result.map_err(|error| error.in_field(&record.fields[previous].name))?;
            } else {
                position = match &mut field.target {
                    Some((column, node)) if !is_repeated => self.read_value(node, position, &mut columns[*column]),
                    target => {
                        absent_count += 1;
                        self.skip_or_replace(target, position, columns)
                    }
                }
                .map_err(|error| error.in_field(&field.name))?;
            }
            absent_count -= 1;
        }
        if previous == WRAPPER {
            return self.read_wrapped_record(record, open, position, builder);
        }
        if absent_count > record.prefilled_count || !record.missing.is_empty() {
            fill_absent(record, columns)?;
        }
        Ok(position)
    }

    /// Reads the record at `start` inside the wrapper at `open`, replacing the row that was started for the wrapper.
    #[cold]
    fn read_wrapped_record(
        &mut self,
        record: &mut Record,
        open: usize,
        start: usize,
        builder: &mut Builder,
    ) -> Result<usize> {
        builder.truncate(builder.len() - 1);
        let names = record.branch_names.take();
        let result = self.read_wrapper(open, |parser| parser.read_record(record, start, builder));
        record.branch_names = names;
        result
    }

    /// Replaces the value of a duplicate key, or skips it if the field has no column.
    #[inline(never)]
    fn skip_or_replace(
        &mut self,
        target: &mut Option<(usize, Node)>,
        position: usize,
        columns: &mut [Builder],
    ) -> Result<usize> {
        let Some((column, node)) = target else { return self.skip(skip_whitespace(self.bytes, position)) };
        let column = &mut columns[*column];
        self.has_unchecked_text = true;
        column.truncate(column.len() - 1);
        self.read_any_value(node, position, column)
    }

    pub(super) fn skip(&mut self, position: usize) -> Result<usize> {
        self.has_unchecked_text = true;
        scan::skip_value(self.bytes, position, 0)
    }

    /// Handles a failed prediction. Scans to the next declared field or the end of the object, and returns the field
    /// index and the position after its key.
    #[inline(never)]
    fn find_field(&mut self, record: &mut Record, previous: usize, start: usize) -> Result<(usize, usize)> {
        let bytes = self.bytes;
        let (mut more, mut position) =
            if previous == END { first_item(bytes, start, b'}') } else { next_item(bytes, start, b'}')? };
        let mut found = END;
        let mut is_direct = true;
        while more {
            let (key, value) = scan::read_key(bytes, position, self.scratch)?;
            if let Some(index) = record.names.find(key.source, key.len) {
                (found, position) = (index as usize, value);
                break;
            }
            if previous == END
                && is_direct
                && byte_at(bytes, value) == b'{'
                && record
                    .branch_names
                    .as_ref()
                    .is_some_and(|names| names.find_wrapped(bytes, start - 1, self.scratch).is_some())
            {
                return Ok((WRAPPER, value));
            }
            is_direct = false;
            (more, position) = next_item(bytes, self.read_unknown_member(record, position, value)?, b'}')?;
        }
        if is_direct {
            record.fields.get_mut(previous).map_or(&mut record.first, |field| &mut field.next).update(
                bytes_from(bytes, start),
                position - start,
                found,
            );
        }
        Ok((found, position))
    }

    /// Handles a member of an object that `record` does not declare, and returns the position after its value.
    fn read_unknown_member(&mut self, record: &Record, key: usize, value: usize) -> Result<usize> {
        let (kind, reason) = match self.dialect.unknown_fields {
            _ if record.is_exclusive && self.is_probing => {
                (ErrorKind::MalformedMessage, "the object does not match any record of the union")
            }
            UnknownFields::Fail if self.dialect.is_rows => {
                (ErrorKind::SchemaChanged, "the schema does not declare this field")
            }
            UnknownFields::Fail => (ErrorKind::MalformedMessage, UNDECLARED),
            UnknownFields::Ignore => return self.skip(value),
            UnknownFields::Keep => {
                let end = self.skip(value)?;
                self.unknown.values.push(value..end);
                if record.is_root {
                    self.unknown.root_keys.push(key);
                }
                return Ok(end);
            }
        };
        let name = String::from_utf8_lossy(scan::read_key(self.bytes, key, self.scratch)?.0.bytes()).into_owned();
        Err(CodecError::new(kind, reason).in_field(&name).at_byte(key))
    }

    #[inline(never)]
    fn read_list(&mut self, item: &mut Node, open: usize, builder: &mut Builder) -> Result<usize> {
        let list = builder.list();
        let mut index = 0;
        let (mut more, mut position) = first_item(self.bytes, open + 1, b']');
        let capacity = list.remaining_capacity();
        while more {
            if index == capacity {
                return Err(CodecError::too_large());
            }
            position = self.read_value(item, position, &mut list.items).map_err(|error| error.in_item(index))?;
            (more, position) = next_item(self.bytes, position, b']')?;
            index += 1;
        }
        list.finish_row();
        Ok(position)
    }

    /// Reads a map from an object or from an array of `[key, value]`.
    #[inline(never)]
    fn read_map(&mut self, [key, value]: &mut [Node; 2], open: usize, builder: &mut Builder) -> Result<usize> {
        let bytes = self.bytes;
        let list = builder.list();
        let close = byte_at(self.bytes, open) + 2;
        let (mut more, mut position) = first_item(bytes, open + 1, close);
        while more {
            list.check_capacity(1)?;
            let [keys, values] = list.items.push_structs(1) else { unreachable!("an entry has a key and a value") };
            let start = position;
            position = match (close, &mut keys.values) {
                (b']', _) => {
                    let end = self.read_any_value(
                        key,
                        skip_whitespace(bytes, expect(bytes, position, b'[', "`[key, value]`")?),
                        keys,
                    )?;
                    skip_whitespace(bytes, expect(bytes, end, b',', "`,`")?)
                }
                (_, Values::Bytes(column)) if matches!(key.kind, Kind::Text) => {
                    let (text, end) = scan::read_key(bytes, position, self.scratch)?;
                    column.push_prefix(text.source, text.len).map(|()| end)?
                }
                _ => self.read_quoted_key(key, position, keys)?,
            };
            position = self.read_value(value, position, values).map_err(|error| {
                match scan::read_key(bytes, start, &mut Vec::new()) {
                    Ok((name, _)) => error.in_item(String::from_utf8_lossy(name.bytes())),
                    Err(_) => error,
                }
            })?;
            if close == b']' {
                position = expect(bytes, position, b']', "`]`")?;
            }
            (more, position) = next_item(bytes, position, close)?;
        }
        list.finish_row();
        Ok(position)
    }

    /// Reads a numeric or Boolean map key from an object key.
    fn read_quoted_key(&mut self, key: &mut Node, position: usize, keys: &mut Builder) -> Result<usize> {
        let value = scan::read_key(self.bytes, position, self.scratch)?.1;
        let end = self.read_any_value(key, position + 1, keys)?;
        if byte_at(self.bytes, end) == b'"' {
            Ok(value)
        } else {
            Err(unexpected(self.bytes, end, "the end of the key"))
        }
    }
}

pub(super) fn fill_absent(record: &Record, columns: &mut [Builder]) -> Result<()> {
    for field in record.fields.iter().filter(|field| field.seen != record.visit && !field.is_prefilled) {
        match (&field.target, &field.absent) {
            (Some((column, _)), Some(colstream_schema::Literal::Null)) => columns[*column].push_null(),
            (Some((column, _)), Some(literal)) => columns[*column].push_literal(literal)?,
            (Some(_), None) => {
                return Err(CodecError::malformed("the field is missing and has no default").in_field(&field.name));
            }
            (None, _) => {}
        }
    }
    record.missing.iter().try_for_each(|(column, literal)| columns[*column].push_literal(literal))
}
