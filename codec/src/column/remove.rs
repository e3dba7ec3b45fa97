//! Removes rows from the middle of a column, or makes them null. The cost is proportional to the rows that follow.

use std::ops::Range;

use super::{Builder, NO_MEMBER, Union, Values, with_numbers};

impl Builder {
    /// Removes `rows`, and moves the later rows up.
    pub(crate) fn remove(&mut self, rows: Range<usize>) {
        if rows.is_empty() {
            return;
        }
        self.remove_contents(rows.clone());
        self.nulls.remove(rows.clone());
        with_numbers!(&mut self.values, numbers => drop(numbers.drain(rows)),
            Values::Bytes(bytes) => bytes.remove_empty(rows),
            Values::List(list) => drop(list.offsets.drain(rows)),
            Values::Union(union) => drop(union.tags.drain(rows)),
            Values::Struct { rows: len, .. } => *len -= rows.len(),
            Values::Fixed { size, data, rows: len } => {
                *len -= rows.len();
                data.drain(rows.start * *size..rows.end * *size);
            }
        );
    }

    /// Replaces the value of `row` with the null that [`Self::push_null`] appends.
    pub(crate) fn set_null(&mut self, row: usize) {
        if self.nulls.is_null(row) {
            return;
        }
        self.remove_contents(row..row + 1);
        self.nulls.set(row);
        with_numbers!(&mut self.values, numbers => numbers[row] = Default::default(),
            Values::Fixed { size, data, .. } => data[row * *size..][..*size].fill(0),
            Values::Union(union) => union.tags[row] = NO_MEMBER,
            _ => {}
        );
    }

    /// Makes each field of a struct null at `row`. Unlike a null struct, that needs no scattering on flush.
    pub(crate) fn set_fields_null(&mut self, row: usize) {
        let field_row = self.nulls.count_valid_before(row);
        match &mut self.values {
            Values::Struct { fields, .. } if !self.nulls.is_null(row) => {
                fields.iter_mut().for_each(|field| field.set_null(field_row));
            }
            _ => self.set_null(row),
        }
    }

    /// Removes the bytes, items, fields or members of `rows`.
    fn remove_contents(&mut self, rows: Range<usize>) {
        match &mut self.values {
            Values::Bytes(bytes) => bytes.clear_values(rows),
            Values::List(list) => list.items.remove(clear_offsets(&mut list.offsets, rows)),
            Values::Struct { fields, .. } => {
                let field_rows = self.nulls.count_valid_before(rows.start)..self.nulls.count_valid_before(rows.end);
                fields.iter_mut().for_each(|field| field.remove(field_rows.clone()));
            }
            Values::Union(Union { tags, counts, members }) => {
                for (index, (member, count)) in members.iter_mut().zip(counts).enumerate() {
                    let count_from = |row: usize| tags[row..].iter().filter(|&&tag| tag as usize == index).count();
                    let member_rows = *count - count_from(rows.start)..*count - count_from(rows.end);
                    *count -= member_rows.len();
                    member.remove(member_rows);
                }
            }
            _ => {}
        }
    }
}

/// Makes `rows` empty in non-decreasing `offsets`, and returns the range that they covered.
pub(crate) fn clear_offsets(offsets: &mut [i32], rows: Range<usize>) -> Range<usize> {
    let (start, end) = (offsets[rows.start], offsets[rows.end]);
    offsets[rows.clone()].fill(start);
    offsets[rows.end..].iter_mut().for_each(|offset| *offset -= end - start);
    start as usize..end as usize
}
