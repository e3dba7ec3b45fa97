//! Executes a plan over the cursors of a tile.

use super::{
    Cursor, TileDecoder,
    plan::{Branch, FieldOp, Op, RowOp},
};
use crate::{
    avro::{reader::Reader, row_decoder},
    column::{Builder, NO_MEMBER, pack_word},
};

impl TileDecoder<'_> {
    /// Appends the value at each cursor to `builder` and advances the cursor past it.
    pub(super) fn read(&mut self, op: &Op, cursors: &mut [Cursor], builder: &mut Builder) -> Option<()> {
        match op {
            _ if cursors.is_empty() => Some(()),
            Op::Leaf(leaf) => self.read_leaves::<false>(leaf, 0, cursors, builder),
            Op::NullableLeaf(null_tag, leaf) => self.read_leaves::<true>(leaf, *null_tag, cursors, builder),
            Op::Nullable(null_tag, op) => {
                let tags = self.read_tags(cursors, 2)?;
                self.read_selected(op, cursors, builder, |index, _| tags[index] != u32::from(null_tag / 2))?;
                self.scratch.indexes.release(tags);
                Some(())
            }
            Op::Record(fields) => {
                let columns = builder.push_structs(cursors.len());
                fields.iter().try_for_each(|field| self.read_field(field, cursors, columns))
            }
            Op::List(item, skip) => self.read_lists(item, skip, cursors, builder.list()),
            Op::Union(branches) => self.read_unions(branches, cursors, builder),
            Op::Rows(row_ops) => {
                cursors.iter_mut().try_for_each(|cursor| match row_ops[cursor.version as usize].as_ref()? {
                    RowOp::Fill(literal) => builder.push_literal(literal).ok(),
                    RowOp::Read(types, node) => self.read_row_by_row(types, &mut cursor.position, |reader| {
                        row_decoder::read(node, reader, builder)
                    }),
                })
            }
        }
    }

    pub(super) fn read_field(
        &mut self,
        field: &FieldOp,
        cursors: &mut [Cursor],
        columns: &mut [Builder],
    ) -> Option<()> {
        match field {
            FieldOp::Read(column, op) => self.read(op, cursors, &mut columns[*column]),
            FieldOp::ReadOptional(column, is_present, op) => {
                self.read_selected(op, cursors, &mut columns[*column], |_, cursor| is_present[cursor.version as usize])
            }
            FieldOp::Skip(skip) => self.skip(skip, cursors),
        }
    }

    /// Reads one value with the row decoder. Fails on zero-sized items, because their limit is per message and only
    /// decoding the whole message can enforce it.
    #[inline]
    pub(super) fn read_row_by_row(
        &self,
        types: &crate::avro::reader::Types,
        position: &mut u32,
        read: impl FnOnce(&mut Reader<'_>) -> crate::Result<()>,
    ) -> Option<()> {
        let mut reader = Reader::new(self.data.bytes()[..self.data.len()].get(*position as usize..)?, types);
        read(&mut reader).ok().filter(|()| !reader.has_zero_sized_items())?;
        *position += reader.position as u32;
        Some(())
    }

    /// Reads the union branch index at each cursor. `count` is the number of branches and must be less than 64.
    pub(super) fn read_tags(&mut self, cursors: &mut [Cursor], count: usize) -> Option<Vec<u32>> {
        let data = self.data;
        let mut tags = self.scratch.indexes.take(cursors.len());
        let mut max_index = 0;
        for (cursor, tag) in cursors.iter_mut().zip(&mut tags) {
            let (position, window) = data.window(cursor.position);
            // The rotation moves the zigzag sign bit to the top, so a negative index is out of range.
            let index = window[0].rotate_right(1);
            (cursor.position, *tag, max_index) = (position + 1, index.into(), index.max(max_index));
        }
        (usize::from(max_index) < count).then_some(tags)
    }

    /// Calls `process` with the cursors for which `is_selected` returns true, and with their indexes.
    #[inline(always)]
    pub(super) fn with_selected(
        &mut self,
        cursors: &mut [Cursor],
        is_selected: impl Fn(usize, &Cursor) -> bool,
        process: impl FnOnce(&mut Self, &mut [Cursor], &[u32]) -> Option<()>,
    ) -> Option<()> {
        let mut selected = self.scratch.cursors.take(cursors.len());
        let mut indexes = self.scratch.indexes.take(cursors.len());
        let mut count = 0;
        let selected_slots = &mut selected[..cursors.len()];
        let index_slots = &mut indexes[..cursors.len()];
        for (index, cursor) in cursors.iter().enumerate() {
            (selected_slots[count], index_slots[count]) = (*cursor, index as u32);
            count += usize::from(is_selected(index, cursor));
        }
        process(self, &mut selected[..count], &indexes[..count])?;
        for (cursor, &index) in selected[..count].iter().zip(&indexes) {
            cursors[index as usize].position = cursor.position;
        }
        self.scratch.cursors.release(selected);
        self.scratch.indexes.release(indexes);
        Some(())
    }

    /// Decodes the selected cursors and appends null for the others.
    #[inline(always)]
    fn read_selected(
        &mut self,
        op: &Op,
        cursors: &mut [Cursor],
        builder: &mut Builder,
        is_selected: impl Fn(usize, &Cursor) -> bool,
    ) -> Option<()> {
        let rows = cursors.len();
        self.with_selected(cursors, is_selected, |decoder, selected, indexes| {
            decoder.read(op, selected, builder).map(|()| builder.scatter_last(indexes, rows))
        })
    }

    fn read_unions(&mut self, branches: &[Branch], cursors: &mut [Cursor], builder: &mut Builder) -> Option<()> {
        let all_tags = self.read_tags(cursors, branches.len())?;
        let first_row = builder.len();
        let tags = &all_tags[..cursors.len()];
        let used = tags.iter().fold(0_u64, |used, tag| used | 1 << tag);
        let mut members = [NO_MEMBER; 64];
        for (index, branch) in branches.iter().enumerate().filter(|(index, _)| used >> index & 1 == 1) {
            let is_selected = |row: usize, _: &Cursor| tags[row] as usize == index;
            match branch {
                Branch::Null => {
                    for (chunk, row) in tags.chunks(64).zip((first_row..).step_by(64)) {
                        builder.nulls.set_mask(row, pack_word(chunk, |&tag| tag as usize == index));
                    }
                }
                Branch::NoMember(skip) => {
                    self.with_selected(cursors, is_selected, |decoder, selected, _| decoder.skip(skip, selected))?
                }
                Branch::Member(member, op) => {
                    members[index] = *member as u32;
                    self.with_selected(cursors, is_selected, |decoder, selected, _| {
                        decoder.read(op, selected, &mut builder.union().members[*member])
                    })?;
                }
            }
        }
        // Tags and counts are updated together, so that a failure above leaves them consistent.
        let union = builder.union();
        union.tags.extend(tags.iter().map(|&tag| members[tag as usize % 64]));
        union.counts.iter_mut().zip(&union.members).for_each(|(count, member)| *count = member.len());
        self.scratch.indexes.release(all_tags);
        Some(())
    }
}
