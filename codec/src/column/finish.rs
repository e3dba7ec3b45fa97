//! Converts the contents of a builder to Arrow arrays.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeBinaryArray, ListArray, MapArray, NullArray, PrimitiveArray, StructArray,
    cast::AsArray, downcast_primitive,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_schema::DataType;

use super::{Builder, Union, Values, scatter::ParentValidity, with_numbers};
use crate::{Result, raw::dispatch_cpu};

impl Builder {
    pub(crate) fn finish(&mut self) -> Result<ArrayRef> {
        self.finish_with_parent(None)
    }

    /// Finishes the fields of a struct, propagating its nulls to them.
    pub(crate) fn finish_fields(&mut self) -> Result<Vec<ArrayRef>> {
        let nulls = self.take_nulls(None);
        self.finish_children(nulls.map(ParentValidity::new).as_ref())
    }

    fn take_nulls(&mut self, parent: Option<&ParentValidity>) -> Option<NullBuffer> {
        let rows = match parent {
            _ if self.nulls.count() == 0 => return parent.map(|parent| parent.mask.clone()),
            Some(parent) => {
                let mask = &parent.mask;
                self.nulls.scatter(0, mask.inner().bit_chunks().iter_padded(), mask.len());
                mask.len()
            }
            None => self.len(),
        };
        Some(BooleanBuffer::new(self.nulls.take_validity(rows).into(), 0, rows).into())
    }

    fn finish_with_parent(&mut self, parent: Option<&ParentValidity>) -> Result<ArrayRef> {
        if parent.is_none() && self.nulls.count() == 0 {
            return self.finish_array(None, None);
        }
        let has_own_nulls = self.nulls.count() > 0;
        let present = self.take_nulls(parent);
        if let Some(parent) = parent.filter(|parent| parent.mask.null_count() > 0) {
            self.expand_values(parent);
        }
        let is_struct = matches!(self.values, Values::Struct { .. });
        let own_validity = present.clone().filter(|_| has_own_nulls && is_struct).map(ParentValidity::new);
        self.finish_array(present.filter(|_| self.nullable), own_validity.as_ref().or(parent))
    }

    /// `present` identifies the rows for which the children of a struct have values.
    fn finish_array(&mut self, nulls: Option<NullBuffer>, present: Option<&ParentValidity>) -> Result<ArrayRef> {
        let rows = self.len();
        let data_type = &self.data_type;
        Ok(match (&mut self.values, data_type) {
            (Values::Bits8(flags), DataType::Boolean) => {
                let bits = pack_flags(flags);
                flags.clear();
                Arc::new(BooleanArray::new(bits, nulls))
            }
            (Values::Bytes(bytes), _) => bytes.finish(nulls)?,
            (Values::Fixed { size, data, rows }, _) => Arc::new(FixedSizeBinaryArray::try_new_with_len(
                *size as i32,
                self.pool.take(data),
                nulls,
                std::mem::take(rows),
            )?),
            (Values::List(list), DataType::List(field) | DataType::Map(field, _)) => {
                let offsets = crate::raw::offsets(self.pool.take(&mut list.offsets).into());
                let items = list.items.finish()?;
                list.offsets.push(0);
                if matches!(data_type, DataType::Map(..)) {
                    let (offsets, entries) = super::distinct::deduplicate_map_keys(offsets, items.as_struct().clone())?;
                    Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, false)?)
                } else {
                    Arc::new(ListArray::try_new(field.clone(), offsets, items, nulls)?)
                }
            }
            (Values::Struct { rows, .. }, DataType::Null) => Arc::new(NullArray::new(std::mem::take(rows))),
            (_, DataType::Struct(fields)) => {
                let fields = fields.clone();
                Arc::new(StructArray::try_new_with_length(fields, self.finish_children(present)?, nulls, rows)?)
            }
            (values, _) => {
                let buffer = with_numbers!(values, numbers => self.pool.take(numbers), _ => Buffer::default());
                create_primitive_array(buffer, nulls, data_type)?
            }
        })
    }

    fn finish_children(&mut self, present: Option<&ParentValidity>) -> Result<Vec<ArrayRef>> {
        match &mut self.values {
            Values::Struct { rows, fields } => {
                *rows = 0;
                let mut arrays = Vec::with_capacity(fields.len());
                for field in fields {
                    arrays.push(field.finish_with_parent(present)?);
                }
                Ok(arrays)
            }
            Values::Union(Union { tags, counts, members }) => {
                let finish = |(index, member): (usize, &mut Self)| {
                    let mask = if counts[index] == 0 {
                        BooleanBuffer::new_unset(tags.len())
                    } else {
                        pack_with(tags, |&tag| tag as usize == index)
                    };
                    member.finish_with_parent(Some(&ParentValidity::new(mask.into())))
                };
                let children = members.iter_mut().enumerate().map(finish).collect();
                tags.clear();
                counts.fill(0);
                children
            }
            _ => Ok(Vec::new()),
        }
    }
}

/// Not inlined, because its large stack frame would be added to every level of the recursion above.
#[inline(never)]
fn create_primitive_array(buffer: Buffer, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    macro_rules! numbers {
        ($kind:ty) => {{
            let array = PrimitiveArray::<$kind>::try_new(buffer.into(), nulls)?;
            Ok(Arc::new(if array.data_type() == data_type { array } else { array.with_data_type(data_type.clone()) }))
        }};
    }
    downcast_primitive!(data_type => (numbers), _ => unreachable!("the caller handles every non-primitive type"))
}

fn pack_flags(flags: &[i8]) -> BooleanBuffer {
    pack_with(flags, |&flag| flag != 0)
}

/// Packs the result of `predicate` for each value into a bitmap.
pub(crate) fn pack_with<T>(values: &[T], predicate: impl Fn(&T) -> bool) -> BooleanBuffer {
    let mut words = vec![0; values.len().div_ceil(64)];
    dispatch_cpu!(|_| {
        for (word, chunk) in words.iter_mut().zip(values.chunks(64)) {
            *word = pack_word(chunk, &predicate).to_le();
        }
    });
    BooleanBuffer::new(words.into(), 0, values.len())
}

/// Packs the result of `predicate` for up to 64 values into a word. The results are first stored as bytes, which the
/// compiler vectorizes, and one multiplication packs eight of them.
#[inline(always)]
pub(crate) fn pack_word<T>(values: &[T], predicate: impl Fn(&T) -> bool) -> u64 {
    let mut flags = [0; 64];
    flags.iter_mut().zip(values).for_each(|(flag, value)| *flag = u8::from(predicate(value)));
    flags.as_chunks().0.iter().rfold(0, |word, chunk| word << 8 | pack_low_bits(u64::from_le_bytes(*chunk)))
}

/// Packs eight bytes, each of which is 0 or 1, into one.
#[inline(always)]
pub(crate) fn pack_low_bits(bytes: u64) -> u64 {
    bytes.wrapping_mul(0x0102_0408_1020_4080) >> 56
}
