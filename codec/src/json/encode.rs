//! Column encoders for JSON, in wire style or human-readable style.

use std::{rc::Rc, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_buffer::{ArrowNativeType, NullBuffer, ScalarBuffer, i256};
use base64::{Engine, prelude::BASE64_STANDARD};
use colstream_schema::{
    JsonSchema, Scalar,
    definition::{Definition, Field, Leaf, Representation, Type, TypeId},
};

use super::{
    scan::{self, find_unescaped_end},
    text::{write_bounded_float, write_escaped, write_integer, write_short_decimal, write_string, write_time},
};
use crate::{
    CodecError, Result, decimal,
    encode::{
        BinaryProvider, BinaryValues, CoercedColumn, CoercedValues, ColumnEncoder, Frame, TypeCoercer, ValidityPrefix,
        ValuePath, add_prefix, create_binary_encoder, create_bounded_encoder, create_bracketed_encoder,
        create_nested_values, create_raw_encoder, create_rendered_values, create_sequence_encoder,
        create_union_encoder, write_sliced,
    },
    raw::Span,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// A temporal value is a number unless the schema declares a string.
    Wire,
    /// A temporal value is an RFC 3339 string if it is within that format's range.
    Readable,
    /// Like `Readable`, for delimited text: nothing is quoted or escaped, and a null is empty.
    Cell,
}

impl Style {
    /// Times are written as RFC 3339 strings in two cases. Consumers do not know the units of a schema derived from
    /// Arrow. Pulsar's Java client ignores the declared unit and interprets every number as seconds.
    pub(crate) fn for_schema(schema: &JsonSchema) -> Self {
        if schema.text().is_some() && !schema.is_pulsar_definition() { Self::Wire } else { Self::Readable }
    }

    pub(super) fn is_time_text(self, leaf: &Leaf) -> bool {
        !matches!(leaf.scalar, Scalar::Int(_) | Scalar::Duration(_))
            && (self != Self::Wire || leaf.representation == Representation::Text)
    }
}

/// Writes rows as human-readable JSON lines: times as RFC 3339, bytes as base64, and decimals with all their digits.
///
/// A decoder built with [`for_rows`](crate::DecoderBuilder::for_rows) reads them back losslessly.
///
/// ```
/// use std::sync::Arc;
///
/// use colstream_codec::{
///     JsonRowWriter,
///     arrow_array::{ArrayRef, Date32Array, RecordBatch},
/// };
///
/// let batch = RecordBatch::try_from_iter([("day", Arc::new(Date32Array::from(vec![1])) as ArrayRef)])?;
/// let mut lines = Vec::new();
/// JsonRowWriter::new(batch.schema_ref())?.write(&batch, &mut lines)?;
/// assert_eq!(lines, b"{\"day\":\"1970-01-02\"}\n");
/// # Ok::<(), colstream_codec::CodecError>(())
/// ```
#[derive(Debug, Clone)]
pub struct JsonRowWriter {
    definition: Arc<Definition>,
}

impl JsonRowWriter {
    /// Creates a writer for batches with `schema`.
    pub fn new(schema: &arrow_schema::Schema) -> Result<Self> {
        Ok(Self { definition: JsonSchema::for_printing(schema)?.definition().clone() })
    }

    /// Appends one line per row to `out`.
    pub fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let definition = &self.definition;
        write_lines(definition, batch, out, |rows| {
            create_encoder(definition, definition.root(), rows, ValidityPrefix::default(), Style::Readable)
        })
    }
}

/// Appends each row, as the result of `create_line_encoder` writes it, and a line feed.
pub(super) fn write_lines(
    definition: &Definition,
    batch: &RecordBatch,
    out: &mut Vec<u8>,
    create_line_encoder: impl Fn(CoercedColumn) -> Box<dyn ColumnEncoder>,
) -> Result<()> {
    let rows = Arc::new(StructArray::from(batch.clone())) as ArrayRef;
    write_sliced(&rows, out, &mut Vec::new(), &|rows, _| {
        let coerced = TypeCoercer { definition, encode_json_text: &|_, text, out| encode_json_text(text, out) }
            .coerce(definition.root(), rows, &ValuePath::root())?;
        let line_feed = create_sequence_encoder(Vec::new(), ValidityPrefix::default().with_appended(b"\n"));
        Ok(create_sequence_encoder(vec![create_line_encoder(coerced), line_feed], ValidityPrefix::default()))
    })
}

/// Appends `text`, which must be one JSON value.
pub(crate) fn encode_json_text(text: &str, out: &mut Vec<u8>) -> Result<()> {
    let bytes = text.trim().as_bytes();
    match scan::skip_value(bytes, 0, 0) {
        Ok(end) if end == bytes.len() => scan::append_compact(bytes, out),
        _ => {
            return Err(CodecError::malformed(format_args!(
                "{} is not valid JSON; a string in a JSON column must be quoted",
                crate::error::excerpt(bytes)
            )));
        }
    }
    Ok(())
}

pub(crate) fn create_encoder(
    definition: &Definition,
    id: TypeId,
    coerced: CoercedColumn,
    prefix: ValidityPrefix,
    style: Style,
) -> Box<dyn ColumnEncoder> {
    EncoderFactory { definition, style }.encode_value(id, coerced, prefix)
}

pub(super) struct EncoderFactory<'a> {
    pub(super) definition: &'a Definition,
    pub(super) style: Style,
}

impl EncoderFactory<'_> {
    fn encode_value(&self, id: TypeId, coerced: CoercedColumn, prefix: ValidityPrefix) -> Box<dyn ColumnEncoder> {
        match (&self.definition[id], coerced.data) {
            (_, CoercedValues::Encoded(values)) => create_raw_encoder(values, prefix),
            (Type::Leaf(leaf), data) => create_leaf_encoder(leaf, data, prefix, self.style),
            (Type::Record(record), CoercedValues::Record(fields, row_count))
                if record.fields.iter().any(|field| field.is_message) =>
            {
                add_prefix(prefix, self.encode_any_message(&record.fields, fields, row_count))
            }
            (Type::Record(record), CoercedValues::Record(fields, _)) => create_bracketed_encoder(
                record.fields.iter().zip(fields).map(|(field, coerced)| self.encode_field(field, coerced)).collect(),
                prefix,
                *b"{}",
            ),
            (Type::List(item), CoercedValues::List(offsets, items)) => {
                create_items_encoder(self.encode_with_prefix(b",", *item, *items, false), offsets, prefix, *b"[]")
            }
            (Type::Map(key, value), CoercedValues::List(offsets, entries)) => {
                self.encode_map(*key, *value, offsets, *entries, prefix)
            }
            (Type::Union(_), data) => add_prefix(
                prefix,
                self.encode_with_prefix(b"", id, CoercedColumn { nulls: coerced.nulls, data }, false),
            ),
            _ => unreachable!("a coerced column matches its wire type"),
        }
    }

    /// Encodes the whole-message column in rows where it is non-null, and an object of the other columns otherwise.
    fn encode_any_message(
        &self,
        fields: &[Field],
        columns: Vec<CoercedColumn>,
        row_count: usize,
    ) -> Box<dyn ColumnEncoder> {
        let mut members = Vec::new();
        let mut children = Vec::new();
        let mut is_object = NullBuffer::new_null(row_count);
        for (field, coerced) in fields.iter().zip(columns) {
            if field.is_message {
                is_object = coerced.nulls.as_ref().map_or(is_object, |nulls| NullBuffer::new(!nulls.inner()));
                children.push(self.encode_with_prefix(b"", field.ty, coerced, fields.len() > 1));
            } else {
                members.push(self.encode_field(field, coerced));
            }
        }
        if !members.is_empty() {
            children.push(create_bracketed_encoder(members, ValidityPrefix::new(Some(&is_object), [], []), *b"{}"));
        }
        create_sequence_encoder(children, ValidityPrefix::default())
    }

    fn encode_field(&self, field: &Field, coerced: CoercedColumn) -> Box<dyn ColumnEncoder> {
        self.encode_with_prefix(&format_key(field), field.ty, coerced, field.omits_null)
    }

    /// Encodes a value after `leading_bytes`, which a leaf encoder writes in the same loop.
    pub(super) fn encode_with_prefix(
        &self,
        leading_bytes: &[u8],
        id: TypeId,
        coerced: CoercedColumn,
        omits_null: bool,
    ) -> Box<dyn ColumnEncoder> {
        let (Type::Union(branches), CoercedValues::Union(_)) = (&self.definition[id], &coerced.data) else {
            return self.encode_value(id, coerced, ValidityPrefix::default().with_appended(leading_bytes));
        };
        let CoercedValues::Union(selected) = coerced.data else { unreachable!("just matched") };
        let null = if omits_null {
            Vec::new()
        } else {
            [leading_bytes, if self.style == Style::Cell { b"" } else { b"null" }].concat()
        };
        let write = |index: usize, branch, prefix| self.encode_value(branches[index], branch, prefix);
        create_union_encoder(coerced.nulls.as_ref(), null, selected, |_| leading_bytes.to_vec(), write)
    }

    /// Encodes an object if the keys are strings, and otherwise an array of `[key, value]` as Kafka Connect does.
    fn encode_map(
        &self,
        key: TypeId,
        value: TypeId,
        offsets: ScalarBuffer<i32>,
        entries: CoercedColumn,
        prefix: ValidityPrefix,
    ) -> Box<dyn ColumnEncoder> {
        let is_object = matches!(&self.definition[key], Type::Leaf(leaf) if leaf.scalar.is_text());
        let CoercedValues::Record(pair, _) = entries.data else { unreachable!("an entry has a key and a value") };
        let separators = [(key, b","), (value, if is_object { b":" } else { b"," })];
        let children = separators
            .into_iter()
            .zip(pair)
            .map(|((id, leading_bytes), coerced)| self.encode_with_prefix(leading_bytes, id, coerced, false))
            .collect();
        if is_object {
            create_items_encoder(create_sequence_encoder(children, ValidityPrefix::default()), offsets, prefix, *b"{}")
        } else {
            create_items_encoder(
                create_bracketed_encoder(children, ValidityPrefix::default().with_appended(b","), *b"[]"),
                offsets,
                prefix,
                *b"[]",
            )
        }
    }
}

/// Returns the bytes between the previous member of an object and the value of `field`.
pub(super) fn format_key(field: &Field) -> Vec<u8> {
    let mut key = Vec::with_capacity(field.name.len() + 64);
    key.push(b',');
    write_string(field.name.as_bytes(), &mut key);
    key.push(b':');
    key
}

fn create_items_encoder(
    item: Box<dyn ColumnEncoder>,
    offsets: ScalarBuffer<i32>,
    prefix: ValidityPrefix,
    brackets: [u8; 2],
) -> Box<dyn ColumnEncoder> {
    create_bracketed_encoder(
        vec![create_binary_encoder(
            create_nested_values(item, Some(offsets)),
            Frame::Unprefixed(None),
            ValidityPrefix::default(),
        )],
        prefix,
        brackets,
    )
}

fn create_quoted_encoder(text: Box<dyn BinaryProvider>, prefix: ValidityPrefix) -> Box<dyn ColumnEncoder> {
    create_binary_encoder(text, Frame::Unprefixed(Some(b'"')), prefix.with_appended(b"\""))
}

fn create_leaf_encoder(
    leaf: &Leaf,
    data: CoercedValues,
    prefix: ValidityPrefix,
    style: Style,
) -> Box<dyn ColumnEncoder> {
    let (is_time, is_quoted) = (style.is_time_text(leaf), style != Style::Cell);
    match data {
        CoercedValues::Boolean(values) => create_bounded_encoder(values, prefix, |value, out| {
            *out = [*b"false   ", *b"true    "][usize::from(value & 1)];
            5 - usize::from(value)
        }),
        CoercedValues::Int32(values) if is_time => create_time_encoder(values, leaf.scalar.clone(), is_quoted, prefix),
        CoercedValues::Int64(values) if is_time => create_time_encoder(values, leaf.scalar.clone(), is_quoted, prefix),
        CoercedValues::Time(values, unit) => {
            create_time_encoder(values, leaf.scalar.with_unit(unit), is_quoted, prefix)
        }
        CoercedValues::Int32(values) => create_bounded_encoder(
            values,
            prefix,
            #[inline(always)]
            |value, out| write_integer(value.unsigned_abs().into(), value < 0, out),
        ),
        CoercedValues::Int64(values) => create_bounded_encoder(
            values,
            prefix,
            #[inline(always)]
            |value, out| write_integer(value.unsigned_abs(), value < 0, out),
        ),
        CoercedValues::UInt64(values) => create_bounded_encoder(
            values,
            prefix,
            #[inline(always)]
            |value, out| write_integer(value, false, out),
        ),
        CoercedValues::Float32(values) => create_float_encoder(values, is_quoted, prefix),
        CoercedValues::Float64(values) => create_float_encoder(values, is_quoted, prefix),
        CoercedValues::Decimal128(values) if let Some(scale) = get_short_scale(leaf) => create_bounded_encoder(
            values,
            prefix,
            #[inline(always)]
            move |value, out| write_short_decimal(value as i64, scale, out),
        ),
        CoercedValues::Decimal128(values) => {
            create_decimal_encoder(move |row| i256::from_i128(values[row]), leaf, prefix)
        }
        CoercedValues::Decimal256(values) => create_decimal_encoder(move |row| values[row], leaf, prefix),
        CoercedValues::Bytes(values)
            if matches!(leaf.scalar, Scalar::BigDecimal(_)) && leaf.representation != Representation::Base64 =>
        {
            create_big_decimal_encoder(values, leaf.scalar.get_declared_scale(), prefix)
        }
        CoercedValues::Fixed(data, size) if leaf.scalar.is_decimal() => {
            let offsets = (0..=data.len() / size).map(|row| (row * size) as i32).collect();
            create_big_decimal_encoder(BinaryValues { offsets, data }, leaf.scalar.get_declared_scale(), prefix)
        }
        CoercedValues::Bytes(values) if matches!(leaf.scalar, Scalar::Binary | Scalar::BigDecimal(_)) => {
            create_quoted_encoder(create_rendered_values(move |row, out| write_base64(values.value(row), out)), prefix)
        }
        CoercedValues::Fixed(bytes, size) => create_quoted_encoder(
            create_rendered_values(move |row, out| write_base64(&bytes[row * size..][..size], out)),
            prefix,
        ),
        CoercedValues::Bytes(text) if !is_quoted => create_raw_encoder(text, prefix),
        CoercedValues::Bytes(text) | CoercedValues::Enum(_, text) => {
            create_quoted_encoder(Box::new(EscapedValues { text, escaped: Rc::default(), is_unescaped: true }), prefix)
        }
        _ => create_sequence_encoder(Vec::new(), prefix.with_appended(b"null")),
    }
}

/// Returns the scale of a decimal that [`write_short_decimal`] can write.
pub(super) fn get_short_scale(leaf: &Leaf) -> Option<usize> {
    match leaf.scalar {
        Scalar::Decimal { precision: ..=18, scale: scale @ 1..=7 } if leaf.representation != Representation::Base64 => {
            Some(scale as usize)
        }
        _ => None,
    }
}

fn create_time_encoder<T: ArrowNativeType + Into<i64>>(
    values: ScalarBuffer<T>,
    scalar: Scalar,
    is_quoted: bool,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    create_bounded_encoder(
        values,
        prefix,
        #[inline(always)]
        move |value, out| write_time(value.into(), &scalar, is_quoted, out),
    )
}

fn create_float_encoder<T: ArrowNativeType + zmij::Float + Into<f64>>(
    values: ScalarBuffer<T>,
    is_quoted: bool,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    create_bounded_encoder(
        values,
        prefix,
        #[inline(always)]
        move |value, out| write_bounded_float(value, is_quoted, out),
    )
}

fn create_decimal_encoder(
    value: impl Fn(usize) -> i256 + 'static,
    leaf: &Leaf,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    let scale = if let Scalar::Decimal { scale, .. } = leaf.scalar { scale } else { 0 };
    if leaf.representation != Representation::Base64 {
        return create_binary_encoder(
            create_rendered_values(move |row, out| decimal::write_text(value(row), scale, out)),
            Frame::Unprefixed(None),
            prefix,
        );
    }
    let mut bytes = Vec::new();
    let write = move |row, out: &mut Vec<u8>| {
        bytes.clear();
        decimal::write_bytes(value(row), None, &mut bytes);
        write_base64(&bytes, out);
    };
    create_quoted_encoder(create_rendered_values(write), prefix)
}

fn create_big_decimal_encoder(
    values: BinaryValues,
    scale: Option<i32>,
    prefix: ValidityPrefix,
) -> Box<dyn ColumnEncoder> {
    let write = move |row, out: &mut Vec<u8>| {
        if let Ok(value) = decimal::big_decimal::read(values.value(row), scale) {
            out.extend_from_slice(value.to_string().as_bytes());
        }
    };
    create_binary_encoder(create_rendered_values(write), Frame::Unprefixed(None), prefix)
}

pub(super) fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    let buffer = crate::column::extend_default(out, bytes.len().div_ceil(3) * 4);
    BASE64_STANDARD.encode_slice(bytes, buffer).expect("the buffer has the exact base64 length");
}

/// Provides JSON-escaped strings. A tile that needs no escaping is not copied.
struct EscapedValues {
    text: BinaryValues,
    escaped: Rc<Vec<u8>>,
    is_unescaped: bool,
}

impl BinaryProvider for EscapedValues {
    fn prepare(&mut self, rows: std::ops::Range<usize>, spans: &mut Vec<Span>) -> Result<()> {
        let (start, end) = (self.text.offsets[rows.start] as usize, self.text.offsets[rows.end] as usize);
        self.is_unescaped = find_unescaped_end(&self.text.data[..end], start) == end;
        self.text.prepare(rows, spans)?;
        if !self.is_unescaped {
            let escaped = Rc::make_mut(&mut self.escaped);
            escaped.clear();
            escaped.reserve((end - start) + (end - start) / 8 + 256);
            for span in spans {
                let start = escaped.len();
                write_escaped(&self.text.data[span.start as usize..], span.len as usize, escaped);
                *span = Span::new(start, escaped.len() - start);
            }
            crate::encode::append_padding(escaped)?;
        }
        Ok(())
    }

    fn data(&self) -> &[u8] {
        if self.is_unescaped { &self.text.data } else { &self.escaped }
    }

    fn shared(&self) -> Option<crate::encode::SharedBytes> {
        if self.is_unescaped { self.text.shared() } else { Some(self.escaped.clone()) }
    }
}
