//! Decodes a tile of Avro messages column by column.
//!
//! Each message has a cursor, and each field is one loop over all cursors. Dispatch happens once per tile, varints of
//! adjacent messages decode without data dependencies, and nulls need no branch. The loops do not check message
//! boundaries: cursors only advance, so a cursor that finishes at the end of its message never left it.

mod execute;
mod leaf_reader;
mod leaves;
mod lists;
mod plan;
mod root;
mod skip;

use plan::Op;

use super::Program;
use crate::{
    column::Builder,
    decode::Tile,
    raw::{Padded, Span, dispatch_cpu},
};

/// The position of a value and the schema version of its message.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: u32,
    version: u32,
}

/// Returns all ones if `tag` selects the value branch of a nullable union, and zero for null. The caller rejects any
/// other tag. It avoids a comparison, which the compiler would turn into a branch.
#[inline(always)]
fn validity_mask(tag: u8, null_tag: u8) -> u64 {
    (u64::from(tag ^ null_tag) >> 1).wrapping_neg()
}

/// The decode plan for tiles that contain a given set of schema versions.
pub(crate) struct TilePlan {
    root: Op,
    scratch: Scratch,
}

/// Reusable buffers, so that decoding a tile does not allocate.
#[derive(Default)]
struct Scratch {
    cursors: Pool<Cursor>,
    indexes: Pool<u32>,
    active_lists: Pool<lists::ActiveList>,
    spans: Pool<Span>,
}

#[derive(Default)]
struct Pool<T>(Vec<Vec<T>>);

impl<T: Default + Clone> Pool<T> {
    /// Returns a vector of at least `len` items with unspecified values.
    fn take(&mut self, len: usize) -> Vec<T> {
        let mut items = self.0.pop().unwrap_or_default();
        items.resize(len.max(items.len()), T::default());
        items
    }

    fn release(&mut self, items: Vec<T>) {
        self.0.push(items);
    }
}

/// The state for decoding one tile. Its methods return `None` on invalid input; the row decoder then reports the error.
struct TileDecoder<'a> {
    data: Padded<'a>,
    scratch: &'a mut Scratch,
}

impl TilePlan {
    /// `programs` is indexed by schema version, and is `Some` for each version that the tiles may contain.
    pub(crate) fn new(programs: &[Option<&Program>]) -> Self {
        Self { root: plan::merge(programs), scratch: Scratch::default() }
    }

    /// Appends one row or placeholder for each message up to the first that can have neither, and returns their count.
    pub(crate) fn decode(&mut self, tile: &Tile<'_>, builder: &mut Builder) -> usize {
        let first_row = builder.len();
        let mut buffer = self.scratch.cursors.take(tile.bodies.len());
        let cursors = &mut buffer[..tile.bodies.len()];
        dispatch_cpu!(|_| {
            for (cursor, body) in cursors.iter_mut().zip(tile.bodies) {
                *cursor = Cursor { position: body.start, version: body.version };
            }
        });
        let mut decoder = TileDecoder { data: tile.data, scratch: &mut self.scratch };
        let mut count = match &self.root {
            Op::Record(fields) => decoder.read_root_fields(fields, cursors, tile, builder),
            op => decoder.read(op, cursors, builder).map_or(0, |()| cursors.len()),
        };
        let differences = cursors[..count].iter().zip(tile.bodies).map(|(cursor, body)| cursor.position ^ body.end);
        if dispatch_cpu!(|_| differences.clone().fold(0, |all, bits| all | bits)) != 0 {
            let is_fatal = |(index, bits)| bits != 0 && !tile.try_add_placeholder(index);
            count = differences.enumerate().position(is_fatal).unwrap_or(count);
        }
        if count < cursors.len() {
            builder.truncate(first_row + count);
        }
        self.scratch.cursors.release(buffer);
        count
    }
}
