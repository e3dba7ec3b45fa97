//! Protobuf's binary encoding, converted directly between wire bytes and columns.
//!
//! Decoding makes two passes over a tile. The first indexes the fields of each message, in any wire order. The second
//! builds one column at a time from that index, and repeats both passes for each message-typed field. Error details
//! come from decoding a tile that contains only the failed message.

mod columns;
mod encode;
mod ordered_scan;
mod plan;
mod row_encoder;
mod scan;
mod singular_scan;
mod text;
pub(crate) mod unknown;
mod versions;

use colstream_schema::{Column, ProtobufSchema, Table};
pub(crate) use encode::create_encoder;
use plan::Message;
pub(crate) use row_encoder::create_record_writer;
use scan::Fragment;
pub(crate) use text::encode_json_text;
use unknown::Extractor;
pub(crate) use versions::PartialField;

use crate::{Result, UnknownFields, column::Builder, decode::Tile, raw::Padded, unknown::UnknownColumn};

/// A compiled decoder from one message type to one output schema.
pub(crate) struct Program {
    pub(crate) schema: ProtobufSchema,
    root: Message,
    fragments: Vec<Fragment>,
    padding: Vec<u8>,
    unknown_fields: UnknownFields,
    /// Built when the first unknown field is found.
    extractor: Option<Extractor>,
}

impl Program {
    pub(crate) fn new(
        schema: &ProtobufSchema,
        table: &Table,
        column: &Column,
        unknown_fields: UnknownFields,
    ) -> Result<Self> {
        let root = Message::root(schema, &table.resolve(schema.definition(), column)?)?;
        Ok(Self {
            schema: schema.clone(),
            root,
            fragments: Vec::new(),
            padding: Vec::new(),
            unknown_fields,
            extractor: None,
        })
    }

    pub(crate) fn decode(&mut self, message: &[u8], builder: &mut Builder, unknown: &mut UnknownColumn) -> Result<()> {
        let mut padding = std::mem::take(&mut self.padding);
        let data = Padded::new(message, message.len(), &mut padding);
        let fragment = Fragment { row: 0, start: 0, end: message.len() as u32 };
        let result = self.root.decode(data, &[fragment], 1, builder);
        self.padding = padding;
        result.map_err(|row_error| row_error.error)?;
        if self.take_skipped_flag() { self.extract_unknown_fields(message, unknown) } else { Ok(()) }
    }

    /// Appends one row for each message before the first invalid one, and returns their count. After `None` the caller
    /// must truncate `builder` and `unknown`.
    pub(crate) fn decode_tile(
        &mut self,
        tile: &Tile<'_>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Option<usize> {
        let first_row = builder.len();
        let count = self.decode_valid_prefix(tile, &[], builder);
        if self.unknown_fields != UnknownFields::Ignore && self.take_skipped_flag() {
            for (index, body) in tile.iter_decoded(count) {
                unknown.row = first_row + index;
                self.extract_unknown_fields(&tile.data.bytes()[body.range()], unknown).ok()?;
            }
        }
        Some(count)
    }

    /// Returns true if the messages that were just decoded need a search for unknown fields.
    pub(crate) fn take_skipped_flag(&mut self) -> bool {
        self.root.take_skipped_flag()
    }

    pub(crate) fn extract_unknown_fields(&mut self, message: &[u8], unknown: &mut UnknownColumn) -> Result<()> {
        if self.unknown_fields == UnknownFields::Ignore {
            return Ok(());
        }
        let create_extractor = || Extractor::new(self.schema.message(), self.root.has_text());
        self.extractor.get_or_insert_with(create_extractor).extract(message, self.unknown_fields, unknown)
    }

    /// Appends the declared fields of the messages before the first invalid one, and returns their count.
    pub(crate) fn decode_valid_prefix(
        &mut self,
        tile: &Tile<'_>,
        partial_fields: &[PartialField],
        builder: &mut Builder,
    ) -> usize {
        self.fragments.clear();
        self.fragments.extend(tile.bodies.iter().zip(0..).map(|(body, row)| Fragment {
            row,
            start: body.start,
            end: body.end,
        }));
        let first_row = builder.len();
        let scanned =
            self.root.scan(tile.data, &self.fragments, tile.bodies.len(), &|row| tile.try_add_placeholder(row));
        let mut count = scanned.map_or_else(|row_error| row_error.row, |()| tile.bodies.len());
        for field in partial_fields {
            count = field.count_valid_rows(&self.root, &tile.bodies[..count]);
        }
        // Each failure shortens the tile, but may be in a later column than the previous one.
        loop {
            self.root.field_index.truncate(count);
            let columns = builder.push_structs(count);
            let Err(row_error) = self.root.build_columns(tile.data, count, columns) else {
                partial_fields.iter().for_each(|field| field.set_nulls(&self.root, &tile.bodies[..count], columns));
                return count;
            };
            builder.truncate(first_row);
            if row_error.row == 0 || row_error.row >= count {
                return 0;
            }
            count = row_error.row;
        }
    }
}

/// Protobuf's wire types.
mod wire {
    pub(super) const VARINT: u8 = 0;
    pub(super) const FIXED64: u8 = 1;
    pub(super) const LENGTH_DELIMITED: u8 = 2;
    pub(super) const START_GROUP: u8 = 3;
    pub(super) const END_GROUP: u8 = 4;
    pub(super) const FIXED32: u8 = 5;

    pub(super) fn from_kind(kind: &colstream_schema::prost_reflect::Kind, is_group: bool) -> u8 {
        if is_group { START_GROUP } else { kind.wire_type() as u8 }
    }
}

/// The properties common to a field and an extension.
#[expect(clippy::struct_excessive_bools, reason = "they are independent properties of a descriptor")]
struct FieldDeclaration {
    kind: colstream_schema::prost_reflect::Kind,
    is_group: bool,
    is_packed: bool,
    is_repeated: bool,
    is_required: bool,
    /// The name of its `oneof`, if it shares one with other fields.
    oneof: Option<String>,
}

impl FieldDeclaration {
    fn from_descriptor(message: &colstream_schema::prost_reflect::MessageDescriptor, number: Option<u32>) -> Self {
        let number = number.expect("every Protobuf field has a number");
        if let Some(field) = message.get_field(number) {
            let oneof =
                field.containing_oneof().filter(|oneof| oneof.fields().len() > 1).map(|oneof| oneof.name().to_owned());
            return Self {
                kind: field.kind(),
                is_group: field.is_group(),
                is_packed: field.is_packed(),
                is_repeated: field.is_list() || field.is_map(),
                is_required: field.is_required(),
                oneof,
            };
        }
        let extension = message.get_extension(number).expect("the types were made from this descriptor");
        Self {
            kind: extension.kind(),
            is_group: extension.is_group(),
            is_packed: extension.is_packed(),
            is_repeated: extension.is_list(),
            is_required: false,
            oneof: None,
        }
    }
}
