//! Skips values without decoding them, either at all cursors of a tile or at one cursor.

use std::sync::Arc;

use colstream_schema::definition::{Type, TypeId};

use super::{Cursor, TileDecoder};
use crate::{
    avro::reader::{Types, WireEncoding},
    raw::{Cpu, Padded, dispatch_cpu},
    varint::{load_word, read_small, read_wide},
};

#[derive(PartialEq)]
pub(super) enum Skip {
    Leaf(Leaf),
    /// A union of null and a leaf, with the encoded index of the null branch.
    NullableLeaf(u8, Leaf),
    Sequence(Vec<Skip>),
    Union(Vec<Skip>),
    List(Box<Skip>),
    ByVersion(Vec<Skip>),
    /// A recursive type, or one that is too large to expand. The row decoder skips it.
    Fallback(Arc<Types>, TypeId),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaf {
    Fixed(u32),
    Varint,
    LengthPrefixed,
}

const EMPTY: Skip = Skip::Sequence(Vec::new());
/// Limits on the number and the depth of types that one field expands to.
const MAX_EXPANDED_TYPES: usize = 2_000;
const MAX_EXPANDED_DEPTH: usize = 24;

impl Skip {
    /// Plans the skipping of consecutive values of the types `ids`.
    pub(super) fn from_types(types: &Arc<Types>, ids: &[TypeId]) -> Self {
        let plan_type = |&id| {
            SkipPlanner { types, enclosing: Vec::new(), count: 0 }
                .skip(id)
                .unwrap_or_else(|| Self::Fallback(types.clone(), id))
        };
        Self::sequence(ids.iter().map(plan_type))
    }

    /// Plans the skipping of an array item or a map entry. Returns `None` if it is zero-sized.
    pub(super) fn item(types: &Arc<Types>, id: TypeId, has_key: bool) -> Option<Self> {
        Self::with_key(Self::from_types(types, &[id]), has_key)
    }

    fn with_key(value: Self, has_key: bool) -> Option<Self> {
        let item = if has_key { Self::sequence([Self::Leaf(Leaf::LengthPrefixed), value].into_iter()) } else { value };
        (item != EMPTY).then_some(item)
    }

    pub(super) fn by_version(mut skips: Vec<(usize, Self)>, versions: usize) -> Self {
        if skips.iter().all(|(_, skip)| *skip == skips[0].1) {
            return skips.pop().map_or(EMPTY, |(_, skip)| skip);
        }
        let mut steps: Vec<_> = (0..versions).map(|_| EMPTY).collect();
        skips.into_iter().for_each(|(version, skip)| steps[version] = skip);
        Self::ByVersion(steps)
    }

    fn is_leaf(&self) -> bool {
        matches!(self, Self::Leaf(_) | Self::NullableLeaf(..))
    }

    fn sequence(children: impl Iterator<Item = Self>) -> Self {
        let mut steps = Vec::new();
        for step in children.flat_map(|step| if let Self::Sequence(inner) = step { inner } else { vec![step] }) {
            match (steps.last_mut(), step) {
                (Some(Self::Leaf(Leaf::Fixed(total_size))), Self::Leaf(Leaf::Fixed(size))) if *total_size < 1 << 30 => {
                    *total_size += size
                }
                (_, step) => steps.push(step),
            }
        }
        if steps.len() == 1 { steps.remove(0) } else { Self::Sequence(steps) }
    }
}

struct SkipPlanner<'a> {
    types: &'a Types,
    enclosing: Vec<TypeId>,
    count: usize,
}

impl SkipPlanner<'_> {
    fn skip(&mut self, id: TypeId) -> Option<Skip> {
        self.count += 1;
        if self.count > MAX_EXPANDED_TYPES || self.enclosing.len() > MAX_EXPANDED_DEPTH || self.enclosing.contains(&id)
        {
            return None;
        }
        self.enclosing.push(id);
        let skip = match &self.types.definition[id] {
            _ if self.types.is_empty(id) => EMPTY,
            Type::Leaf(leaf) => Skip::Leaf(match WireEncoding::from_leaf(leaf) {
                WireEncoding::Fixed(size) => Leaf::Fixed(size as u32),
                WireEncoding::Varint => Leaf::Varint,
                WireEncoding::LengthPrefixed => Leaf::LengthPrefixed,
            }),
            Type::Record(record) => Skip::sequence(
                record.fields.iter().map(|field| self.skip(field.ty)).collect::<Option<Vec<_>>>()?.into_iter(),
            ),
            Type::List(item) => Skip::List(Skip::with_key(self.skip(*item)?, false)?.into()),
            Type::Map(_, value) => Skip::List(Skip::with_key(self.skip(*value)?, true)?.into()),
            Type::Union(branches) => {
                let branches = branches.iter().map(|&branch| self.skip(branch)).collect::<Option<Vec<_>>>()?;
                match &branches[..] {
                    [null, Skip::Leaf(leaf)] if *null == EMPTY => Skip::NullableLeaf(0, *leaf),
                    [Skip::Leaf(leaf), null] if *null == EMPTY => Skip::NullableLeaf(2, *leaf),
                    _ => (branches.len() < 64).then_some(Skip::Union(branches))?,
                }
            }
        };
        self.enclosing.pop();
        Some(skip)
    }
}

/// Returns the position after a leaf, and accumulates the state that [`check_error_bits`] validates.
#[inline(always)]
fn skip_leaf<const NULLABLE: bool>(
    cpu: impl Cpu,
    data: Padded<'_>,
    leaf: Leaf,
    null_tag: u8,
    position: u32,
    (error_bits, tags): &mut (u64, u8),
) -> u32 {
    let (position, window) = data.window(position);
    let bytes = &window[usize::from(NULLABLE)..];
    let valid_mask = if NULLABLE { super::validity_mask(window[0], null_tag) } else { u64::MAX };
    *tags |= u8::from(NULLABLE) * window[0];
    let len = match leaf {
        Leaf::Fixed(size) => size,
        Leaf::Varint => read_wide(cpu, load_word(bytes, 0) & valid_mask, &bytes[8..], error_bits).1,
        Leaf::LengthPrefixed => {
            let (len, prefix) = read_small(cpu, load_word(bytes, 0) & valid_mask, &bytes[8..], error_bits);
            *error_bits |= len & !0x7fff_fffe;
            prefix + (len as u32 >> 1)
        }
    };
    (position + u32::from(NULLABLE)).wrapping_add(len & valid_mask as u32)
}

#[inline(always)]
fn check_error_bits((error_bits, tags): (u64, u8)) -> Option<()> {
    (error_bits == 0 && tags & !2 == 0).then_some(())
}

fn skip_leaf_column<const NULLABLE: bool>(
    data: Padded<'_>,
    leaf: Leaf,
    null_tag: u8,
    cursors: &mut [Cursor],
) -> Option<()> {
    dispatch_cpu!(|cpu| {
        let mut error_bits = (0, 0);
        macro_rules! for_each_cursor {
            ($leaf:expr) => {
                for cursor in cursors {
                    cursor.position =
                        skip_leaf::<NULLABLE>(cpu, data, $leaf, null_tag, cursor.position, &mut error_bits);
                }
            };
        }
        match leaf {
            Leaf::Fixed(size) => for_each_cursor!(Leaf::Fixed(size)),
            Leaf::Varint => for_each_cursor!(Leaf::Varint),
            Leaf::LengthPrefixed => for_each_cursor!(Leaf::LengthPrefixed),
        }
        check_error_bits(error_bits)
    })
}

/// Skips all `leaves` for a few cursors at a time, so that their positions stay in registers.
fn skip_leaf_sequence(data: Padded<'_>, leaves: &[Skip], cursors: &mut [Cursor]) -> Option<()> {
    const LANES: usize = 6;
    dispatch_cpu!(|cpu| {
        // A local copy whose address is not taken stays in registers.
        let data = { data };
        let mut error_bits = (0, 0);
        for group in cursors.chunks_mut(LANES) {
            let mut positions: [u32; LANES] = std::array::from_fn(|lane| group[lane.min(group.len() - 1)].position);
            macro_rules! for_each_cursor {
                ($nullable:literal, $leaf:expr, $null_tag:expr) => {
                    for position in &mut positions {
                        *position = skip_leaf::<$nullable>(cpu, data, $leaf, $null_tag, *position, &mut error_bits);
                    }
                };
            }
            for leaf in leaves {
                match *leaf {
                    Skip::Leaf(Leaf::Fixed(size)) => for_each_cursor!(false, Leaf::Fixed(size), 0),
                    Skip::Leaf(Leaf::Varint) => for_each_cursor!(false, Leaf::Varint, 0),
                    Skip::Leaf(Leaf::LengthPrefixed) => for_each_cursor!(false, Leaf::LengthPrefixed, 0),
                    Skip::NullableLeaf(null_tag, Leaf::Fixed(size)) => {
                        for_each_cursor!(true, Leaf::Fixed(size), null_tag)
                    }
                    Skip::NullableLeaf(null_tag, Leaf::Varint) => for_each_cursor!(true, Leaf::Varint, null_tag),
                    Skip::NullableLeaf(null_tag, Leaf::LengthPrefixed) => {
                        for_each_cursor!(true, Leaf::LengthPrefixed, null_tag)
                    }
                    _ => return None,
                }
            }
            group.iter_mut().zip(positions).for_each(|(cursor, position)| cursor.position = position);
        }
        check_error_bits(error_bits)
    })
}

impl TileDecoder<'_> {
    pub(super) fn skip(&mut self, skip: &Skip, cursors: &mut [Cursor]) -> Option<()> {
        match skip {
            _ if cursors.is_empty() => Some(()),
            Skip::Leaf(leaf) => skip_leaf_column::<false>(self.data, *leaf, 0, cursors),
            Skip::NullableLeaf(null_tag, leaf) => skip_leaf_column::<true>(self.data, *leaf, *null_tag, cursors),
            Skip::Sequence(children) => {
                children.chunk_by(|a, b| a.is_leaf() && b.is_leaf()).try_for_each(|decoder| match decoder {
                    [step] => self.skip(step, cursors),
                    leaves => skip_leaf_sequence(self.data, leaves, cursors),
                })
            }
            Skip::List(item) => self.skip_lists(item, cursors),
            Skip::Union(branches) => {
                let tags = self.read_tags(cursors, branches.len())?;
                self.skip_by(branches, cursors, |row, _| tags[row])?;
                self.scratch.indexes.release(tags);
                Some(())
            }
            Skip::ByVersion(versions) => self.skip_by(versions, cursors, |_, cursor| cursor.version),
            Skip::Fallback(..) => cursors.iter_mut().try_for_each(|cursor| self.skip_one(skip, cursor)),
        }
    }

    fn skip_by(
        &mut self,
        choices: &[Skip],
        cursors: &mut [Cursor],
        choice: impl Fn(usize, &Cursor) -> u32,
    ) -> Option<()> {
        for (index, skip) in choices.iter().enumerate().filter(|(_, skip)| **skip != EMPTY) {
            self.with_selected(
                cursors,
                |row, cursor| choice(row, cursor) as usize == index,
                |decoder, selected, _| decoder.skip(skip, selected),
            )?;
        }
        Some(())
    }

    /// Skips at a single cursor. It is used when too few cursors remain to amortize a loop per field.
    pub(super) fn skip_one(&self, skip: &Skip, cursor: &mut Cursor) -> Option<()> {
        let children = if let Skip::Sequence(children) = skip { children } else { std::slice::from_ref(skip) };
        dispatch_cpu!(|cpu| {
            let mut position = cursor.position;
            let mut error_bits = (0, 0);
            for step in children {
                position = match *step {
                    Skip::Leaf(leaf) => skip_leaf::<false>(cpu, self.data, leaf, 0, position, &mut error_bits),
                    Skip::NullableLeaf(null_tag, leaf) => {
                        skip_leaf::<true>(cpu, self.data, leaf, null_tag, position, &mut error_bits)
                    }
                    _ => self.skip_one_nested(step, Cursor { position, ..*cursor })?,
                };
            }
            cursor.position = position;
            check_error_bits(error_bits)
        })
    }

    fn skip_one_nested(&self, skip: &Skip, mut cursor: Cursor) -> Option<u32> {
        match skip {
            Skip::Union(branches) => {
                let (position, window) = self.data.window(cursor.position);
                cursor.position = position + 1;
                self.skip_one(branches.get(usize::from(window[0].rotate_right(1)))?, &mut cursor)?;
            }
            Skip::List(item) => self.walk_blocks(item, &mut cursor, |_| Some(()))?,
            Skip::ByVersion(versions) => self.skip_one(&versions[cursor.version as usize], &mut cursor)?,
            Skip::Fallback(types, id) => {
                self.read_row_by_row(types, &mut cursor.position, |reader| reader.skip(*id, MAX_EXPANDED_DEPTH))?
            }
            _ => self.skip_one(skip, &mut cursor)?,
        }
        Some(cursor.position)
    }
}
