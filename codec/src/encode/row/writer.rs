//! The format-independent parts of a row plan: nulls, records, lists and unions.

use std::{slice, sync::Mutex};

use arrow_array::{Array, ArrayRef, cast::AsArray};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, Fields};
use colstream_schema::definition::{Definition, Field, Record, TypeId};

use super::{LeafReader, Value};
use crate::{encode::coerce::match_members, raw::append_prefix};

/// The column encoders are faster for more list items than this.
const MAX_ITEMS: usize = 512;
const MAX_RETAINED_ITEM_BYTES: usize = 1 << 10;
/// The number of buffers whose lengths are saved on the stack.
const FRAMED_CHUNK_LEN: usize = 32;

/// Appends consecutive non-null values of an array, from an index on, each to its own buffer.
type WriteValues = dyn Fn(&dyn Array, usize, &mut [Vec<u8>]) -> Option<()> + Send + Sync;

/// Bytes that are padded for a fixed-width copy.
struct Constant(Vec<u8>, usize);

impl Constant {
    const WIDTH: usize = 16;

    fn new(parts: &[&[u8]]) -> Self {
        let mut bytes = parts.concat();
        let len = bytes.len();
        bytes.resize(len.max(Self::WIDTH), 0);
        Self(bytes, len)
    }

    fn with_prefix(&self, prefix: &[u8]) -> Self {
        Self::new(&[prefix, &self.0[..self.1]])
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        append_prefix::<{ Self::WIDTH }>(out, &self.0, self.1);
    }
}

/// Appends values of a column, or returns `None` if one needs the column encoders.
pub(crate) struct ValueWriter {
    prefix: Constant,
    /// `None` if the value must not be null.
    null_bytes: Option<Constant>,
    write: Box<WriteValues>,
}

impl ValueWriter {
    fn new(write: impl Fn(&dyn Array, usize, &mut [Vec<u8>]) -> Option<()> + Send + Sync + 'static) -> Self {
        Self { prefix: Constant::new(&[]), null_bytes: None, write: Box::new(write) }
    }

    fn for_each_row(write: impl Fn(&dyn Array, usize, &mut Vec<u8>) -> Option<()> + Send + Sync + 'static) -> Self {
        Self::new(move |array, first, outs| {
            outs.iter_mut().zip(first..).try_for_each(|(out, row)| write(array, row, out))
        })
    }

    pub(crate) fn for_leaf(
        reader: LeafReader,
        write: impl Fn(Value<'_>, &mut Vec<u8>) -> Option<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |array, first, outs| reader.read(array, first, outs, &write))
    }

    /// Writes `header` and the value, and then calls `finish` with the output and the index of the header.
    #[cfg(feature = "protobuf")]
    pub(crate) fn with_frame(
        self,
        header: &'static [u8],
        finish: impl Fn(&mut Vec<u8>, usize) + Send + Sync + 'static,
    ) -> Self {
        let content = self.with_prefix(header);
        Self::new(move |array, first, outs| {
            write_framed(first, outs, |first, outs| content.write(array, first, outs), &finish)
        })
    }

    /// Writes `prefix` first, for a null too.
    pub(crate) fn with_prefix(self, prefix: &[u8]) -> Self {
        let null_bytes = self.null_bytes.map(|bytes| bytes.with_prefix(prefix));
        Self { prefix: self.prefix.with_prefix(prefix), null_bytes, ..self }
    }

    pub(crate) fn with_null_bytes(self, bytes: &[u8]) -> Self {
        Self { null_bytes: Some(Constant::new(&[bytes])), ..self }
    }

    pub(crate) fn accepts_null(&self) -> bool {
        self.null_bytes.is_some()
    }

    /// Appends the value at `first + i` to `outs[i]`.
    #[inline(always)]
    fn write(&self, array: &dyn Array, mut first: usize, mut outs: &mut [Vec<u8>]) -> Option<()> {
        let nulls = array.nulls();
        while !outs.is_empty() {
            let count_valid =
                |nulls: &NullBuffer| (first..first + outs.len()).take_while(|&row| nulls.is_valid(row)).count();
            let len = nulls.map_or(outs.len(), count_valid);
            let run = outs.split_off_mut(..len.max(1))?;
            if len == 0 {
                self.null_bytes.as_ref()?.write(&mut run[0]);
            } else {
                if self.prefix.1 > 0 {
                    run.iter_mut().for_each(|out| self.prefix.write(out));
                }
                (self.write)(array, first, run)?;
            }
            first += run.len();
        }
        Some(())
    }

    /// Creates a writer of lists or maps, for a type that [`get_item_type`] accepts, whose items this one writes.
    /// `write_list` receives the encoded items of a row.
    pub(crate) fn into_lists(self, write_list: impl Fn(&[Vec<u8>], &mut Vec<u8>) + Send + Sync + 'static) -> Self {
        let buffers = Mutex::new(Vec::new());
        Self::new(move |array, first, outs| {
            let buffers = &mut *buffers.lock().ok()?;
            if let Some(list) = array.as_list_opt::<i32>() {
                self.write_lists(list.values().as_ref(), &list.offsets()[first..], buffers, outs, &write_list)
            } else if let Some(list) = array.as_list_opt::<i64>() {
                self.write_lists(list.values().as_ref(), &list.offsets()[first..], buffers, outs, &write_list)
            } else {
                let map = array.as_map();
                self.write_lists(map.entries(), &map.offsets()[first..], buffers, outs, &write_list)
            }
        })
    }

    /// Writes the items of all rows together, each to one of `buffers`.
    fn write_lists<T: ArrowNativeType>(
        &self,
        items: &dyn Array,
        offsets: &[T],
        buffers: &mut Vec<Vec<u8>>,
        outs: &mut [Vec<u8>],
        write_list: impl Fn(&[Vec<u8>], &mut Vec<u8>),
    ) -> Option<()> {
        let first_item = offsets[0].as_usize();
        let get_index = |row: usize| offsets[row].as_usize() - first_item;
        let item_count = Some(get_index(outs.len())).filter(|&count| count <= MAX_ITEMS)?;
        buffers.resize_with(buffers.len().max(item_count), Vec::new);
        let buffers = &mut buffers[..item_count];
        let result = self.write(items, first_item, buffers);
        for (row, out) in outs.iter_mut().enumerate() {
            write_list(&buffers[get_index(row)..get_index(row + 1)], out);
        }
        for buffer in buffers {
            buffer.clear();
            buffer.shrink_to(MAX_RETAINED_ITEM_BYTES);
        }
        result
    }

    /// Creates a writer of a union. `create_branch` and `get_null_bytes` receive the index of a branch.
    pub(crate) fn for_union(
        definition: &Definition,
        branches: &[TypeId],
        data_type: &DataType,
        create_branch: impl Fn(usize, &DataType) -> Option<Self>,
        get_null_bytes: impl Fn(usize) -> Vec<u8>,
    ) -> Option<Self> {
        let values: Vec<_> = branches.iter().copied().filter(|&branch| !definition.is_null(branch)).collect();
        let create = |id, data_type| create_branch(branches.iter().position(|&branch| branch == id)?, data_type);
        let writer = match (&values[..], data_type) {
            (&[only], _) => create(only, data_type)?,
            (_, DataType::Struct(fields)) => {
                let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
                let members = match_members(definition, &values, &names)?.into_iter().zip(fields);
                let members: Vec<_> =
                    members.map(|(id, field)| create(id, field.data_type())).collect::<Option<_>>()?;
                Self::for_each_row(move |array, row, out| {
                    let columns = array.as_struct().columns().iter().zip(&members);
                    let mut set_members = columns.filter(|(column, _)| column.is_valid(row));
                    let (column, writer) = set_members.next().filter(|_| set_members.next().is_none())?;
                    writer.write(column.as_ref(), row, slice::from_mut(out))
                })
            }
            _ => return None,
        };
        Some(match branches.iter().position(|&branch| definition.is_null(branch)) {
            Some(index) => writer.with_null_bytes(&get_null_bytes(index)),
            None => writer,
        })
    }
}

/// Returns the type of the items of a list, or of the entries of a map.
pub(crate) fn get_item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// Returns the types of the keys and the values of a map.
pub(crate) fn get_entry_types(data_type: &DataType) -> Option<[&DataType; 2]> {
    match get_item_type(data_type)? {
        DataType::Struct(fields) if fields.len() == 2 => Some([fields[0].data_type(), fields[1].data_type()]),
        _ => None,
    }
}

/// Appends rows of several columns.
pub(crate) struct RecordWriter {
    /// The column index and the writer of each field, in wire order.
    pub(crate) fields: Vec<(usize, ValueWriter)>,
    /// JSON's brackets. The opening one overwrites the comma before the first field.
    pub(crate) brackets: Option<[u8; 2]>,
    /// Sets of columns of which at most one may be non-null.
    pub(crate) oneofs: Vec<Vec<usize>>,
}

impl RecordWriter {
    /// Returns `None` unless `columns` has the names of the fields, in their order.
    pub(crate) fn new(
        record: &Record,
        columns: &Fields,
        create_field: impl Fn(&Field, &DataType) -> Option<ValueWriter>,
    ) -> Option<Self> {
        let names = record.fields.iter().map(|field| field.column.as_ref().unwrap_or(&field.name));
        if !names.eq(columns.iter().map(|column| column.name())) || record.fields.iter().any(|field| field.is_message) {
            return None;
        }
        let writers = record.fields.iter().zip(columns).map(|(field, column)| create_field(field, column.data_type()));
        Some(Self::from_writers(writers.collect::<Option<Vec<_>>>()?))
    }

    pub(crate) fn from_writers(writers: impl IntoIterator<Item = ValueWriter>) -> Self {
        Self { fields: writers.into_iter().enumerate().collect(), brackets: None, oneofs: Vec::new() }
    }

    /// Appends the row `first + i` to `outs[i]`.
    pub(super) fn write(&self, columns: &[ArrayRef], first: usize, outs: &mut [Vec<u8>]) -> Option<()> {
        let has_several_set =
            |oneof: &[usize], row| oneof.iter().filter(|&&index| columns[index].is_valid(row)).count() > 1;
        if self.oneofs.iter().any(|oneof| (first..first + outs.len()).any(|row| has_several_set(oneof, row))) {
            return None;
        }
        let write_fields = |first, outs: &mut [Vec<u8>]| {
            self.fields.iter().try_for_each(|(index, writer)| writer.write(columns[*index].as_ref(), first, outs))
        };
        match self.brackets {
            Some(brackets) => write_framed(first, outs, write_fields, |out, start| enclose(out, start, brackets)),
            None => write_fields(first, outs),
        }
    }
}

impl From<RecordWriter> for ValueWriter {
    fn from(record: RecordWriter) -> Self {
        Self::new(move |array, first, outs| record.write(array.as_struct().columns(), first, outs))
    }
}

/// Calls `write`, and then `finish` with each buffer and its former length.
#[inline(always)]
fn write_framed(
    first: usize,
    outs: &mut [Vec<u8>],
    write: impl Fn(usize, &mut [Vec<u8>]) -> Option<()>,
    finish: impl Fn(&mut Vec<u8>, usize),
) -> Option<()> {
    let mut starts = [0; FRAMED_CHUNK_LEN];
    for (outs, first) in outs.chunks_mut(FRAMED_CHUNK_LEN).zip((first..).step_by(FRAMED_CHUNK_LEN)) {
        starts.iter_mut().zip(&*outs).for_each(|(start, out)| *start = out.len());
        write(first, outs)?;
        outs.iter_mut().zip(&starts).for_each(|(out, &start)| finish(out, start));
    }
    Some(())
}

#[inline]
pub(crate) fn append_items(items: &[Vec<u8>], out: &mut Vec<u8>) {
    items.iter().for_each(|item| out.extend_from_slice(item));
}

/// Encloses the items from `start` on, each of which begins with a comma, in `brackets`.
pub(crate) fn enclose(out: &mut Vec<u8>, start: usize, [open, close]: [u8; 2]) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}
