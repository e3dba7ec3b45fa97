//! Bounds-checked reading and skipping of Avro binary values.

use std::sync::Arc;

use colstream_schema::{
    Scalar,
    definition::{Definition, Leaf, Type, TypeId},
};

use crate::{
    CodecError, Result,
    limits::{MAX_DEPTH, MAX_EMPTY_ITEMS, MAX_EMPTY_ITEMS_PER_BYTE},
    varint,
};

/// The types of the writer schema.
#[derive(Debug, PartialEq)]
pub(super) struct Types {
    pub(super) definition: Arc<Definition>,
    /// Whether each type is encoded in zero bytes. These are skipped without recursion, because a small schema can nest
    /// exponentially many of them.
    zero_sized: Vec<Option<bool>>,
}

/// The wire encoding of a leaf.
pub(super) enum WireEncoding {
    Fixed(usize),
    Varint,
    LengthPrefixed,
}

impl WireEncoding {
    #[inline]
    pub(super) fn from_leaf(leaf: &Leaf) -> Self {
        match (leaf.fixed_size(), &leaf.scalar) {
            (Some(size), _) => Self::Fixed(size),
            (_, Scalar::Null) => Self::Fixed(0),
            (_, Scalar::Boolean) => Self::Fixed(1),
            (_, Scalar::Float32) => Self::Fixed(4),
            (_, Scalar::Float64) => Self::Fixed(8),
            (_, Scalar::Text | Scalar::Binary | Scalar::Decimal { .. } | Scalar::BigDecimal(_)) => Self::LengthPrefixed,
            _ if leaf.has_unspecified_unit() => Self::LengthPrefixed,
            _ => Self::Varint,
        }
    }
}

impl Types {
    pub(super) fn new(definition: Arc<Definition>) -> Self {
        let mut zero_sized = vec![None; definition.types().len()];
        mark_zero_sized(&definition, definition.root(), &mut zero_sized);
        Self { definition, zero_sized }
    }

    #[inline]
    pub(super) fn is_empty(&self, id: TypeId) -> bool {
        self.zero_sized[id.index()] == Some(true)
    }
}

fn mark_zero_sized(definition: &Definition, id: TypeId, zero_sized: &mut [Option<bool>]) -> bool {
    if let Some(cached) = zero_sized[id.index()] {
        return cached;
    }
    zero_sized[id.index()] = Some(false);
    let mut all_zero_sized = |children: &mut dyn Iterator<Item = TypeId>| {
        children.filter(|&child| !mark_zero_sized(definition, child, zero_sized)).count() == 0
    };
    let is_empty = match &definition[id] {
        Type::Leaf(leaf) => matches!(WireEncoding::from_leaf(leaf), WireEncoding::Fixed(0)),
        Type::Record(record) => all_zero_sized(&mut record.fields.iter().map(|field| field.ty)),
        Type::List(child) | Type::Map(_, child) => {
            all_zero_sized(&mut [*child].into_iter());
            false
        }
        Type::Union(branches) => {
            all_zero_sized(&mut branches.iter().copied());
            false
        }
    };
    zero_sized[id.index()] = Some(is_empty);
    is_empty
}

pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    pub(super) position: usize,
    pub(super) types: &'a Types,
    zero_sized_item_count: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8], types: &'a Types) -> Self {
        Self { bytes, position: 0, types, zero_sized_item_count: 0 }
    }

    #[inline]
    pub(super) fn remaining_bytes(&self) -> &'a [u8] {
        self.bytes.get(self.position..).unwrap_or_default()
    }

    #[inline]
    pub(super) fn remaining_len(&self) -> usize {
        self.remaining_bytes().len()
    }

    pub(super) fn has_zero_sized_items(&self) -> bool {
        self.zero_sized_item_count > 0
    }

    #[inline(always)]
    pub(super) fn read_long(&mut self) -> Result<i64> {
        let (value, len) = match self.bytes.get(self.position) {
            Some(&byte @ 0..0x80) => (byte.into(), 1),
            _ => varint::read_long(self.remaining_bytes())?,
        };
        self.position += len;
        Ok(varint::unzigzag(value))
    }

    #[inline(always)]
    pub(super) fn read_int(&mut self) -> Result<i32> {
        let value = self.read_long()?;
        i32::try_from(value).map_err(move |_| CodecError::malformed(format_args!("{value} is out of range for an int")))
    }

    #[inline]
    pub(super) fn read_boolean(&mut self) -> Result<bool> {
        match self.read_array()? {
            [byte @ 2..=0xff] => Err(CodecError::malformed(format_args!("invalid boolean byte 0x{byte:02x}"))),
            [byte] => Ok(byte == 1),
        }
    }

    /// Reads a union branch index or an enum symbol index, and returns it with the matching entry of `choices`.
    #[inline(always)]
    pub(super) fn read_index<'c, T>(&mut self, choices: &'c [T], kind_name: &str) -> Result<(usize, &'c T)> {
        let start = self.position;
        let index = self.read_long()?;
        let selected = choices.get(index as usize).map(|choice| (index as usize, choice));
        selected.ok_or_else(move || {
            CodecError::malformed(format_args!("invalid index {index}: the type has {} {kind_name}", choices.len()))
                .at_byte(start)
        })
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let bytes = self
            .remaining_bytes()
            .get(..len)
            .ok_or_else(|| CodecError::malformed("unexpected end of message").at_byte(self.position))?;
        self.position += len;
        Ok(bytes)
    }

    #[inline]
    pub(super) fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().unwrap_or([0; N]))
    }

    /// Reads a length followed by that many bytes.
    #[inline(always)]
    pub(super) fn read_length_prefixed(&mut self) -> Result<&'a [u8]> {
        let len = self.read_long()?;
        let remaining = self.remaining_len();
        if len as u64 > remaining as u64 {
            return Err(CodecError::malformed(format_args!("invalid length {len}: {remaining} bytes remain")));
        }
        self.take(len as usize)
    }

    /// Reads the item count of the next block of an array or a map. The terminating block has a count of 0.
    #[inline(always)]
    pub(super) fn read_block_count(&mut self, are_zero_sized: bool) -> Result<usize> {
        let start = self.position;
        let count = self.read_long()?;
        if count < 0 {
            self.read_long()?;
        }
        let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        if are_zero_sized {
            self.zero_sized_item_count = self.zero_sized_item_count.saturating_add(count);
            let max_count = self.bytes.len().saturating_mul(MAX_EMPTY_ITEMS_PER_BYTE).min(MAX_EMPTY_ITEMS);
            if self.zero_sized_item_count > max_count {
                return Err(CodecError::malformed(format_args!(
                    "the number of zero-sized items exceeds the limit of {MAX_EMPTY_ITEMS_PER_BYTE} for each byte of the message, or of {MAX_EMPTY_ITEMS}"
                ))
                .at_byte(start));
            }
        } else if count > self.remaining_len() {
            return Err(CodecError::malformed(format_args!(
                "invalid item count {count}: {} bytes remain",
                self.remaining_len()
            ))
            .at_byte(start));
        }
        Ok(count)
    }

    /// Calls `item` for each item of an array or a map.
    pub(super) fn for_each_item(
        &mut self,
        are_zero_sized: bool,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        while let count @ 1.. = self.read_block_count(are_zero_sized)? {
            (0..count).try_for_each(|_| item(self))?;
        }
        Ok(())
    }

    /// Skips a value, validating only what determines its length.
    pub(super) fn skip(&mut self, id: TypeId, depth: usize) -> Result<()> {
        let types = self.types;
        let start = self.position;
        match &types.definition[id] {
            _ if depth > MAX_DEPTH => Err(CodecError::too_deep()),
            Type::Leaf(leaf) => match WireEncoding::from_leaf(leaf) {
                WireEncoding::Fixed(size) => self.take(size).map(drop),
                WireEncoding::Varint => self.read_long().map(drop),
                WireEncoding::LengthPrefixed => self.read_length_prefixed().map(drop),
            },
            Type::Record(_) if types.is_empty(id) => Ok(()),
            Type::Record(record) => record
                .fields
                .iter()
                .try_for_each(|field| self.skip(field.ty, depth + 1).map_err(|error| error.in_field(&field.name))),
            Type::List(item) => self.for_each_item(types.is_empty(*item), |reader| reader.skip(*item, depth + 1)),
            Type::Map(_, value) => self.for_each_item(false, |reader| {
                reader.read_length_prefixed().and_then(|_| reader.skip(*value, depth + 1))
            }),
            Type::Union(branches) => {
                self.read_index(branches, "branches").and_then(|(_, &branch)| self.skip(branch, depth + 1))
            }
        }
        .map_err(|error| error.at_byte(start))
    }
}
