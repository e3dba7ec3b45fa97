//! Encodes small batches into a buffer for each row, with a plan that is compiled once for their Arrow schema.
//!
//! Setting up the column encoders takes longer than writing a few rows. The plan covers only columns that need no
//! conversion beyond that of an integer, and reports no errors: the column encoders handle whatever it rejects.

mod leaf;
mod writer;

use std::sync::Arc;

use arrow_array::{LargeBinaryArray, RecordBatch};
use arrow_schema::{DataType, Fields};
use colstream_schema::{WireSchema, definition::Type, pulsar};
pub(crate) use leaf::{LeafReader, Value};
pub(crate) use writer::{RecordWriter, ValueWriter, append_items, enclose, get_entry_types, get_item_type};

use crate::{avro, json, limits::MAX_BYTES, raw::offsets};

/// The column encoders are faster for more rows than this.
const MAX_ROWS: usize = 64;
/// The same if there is a list, whose items are copied once more.
const MAX_ROWS_WITH_LISTS: usize = 16;
const MAX_RETAINED_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub(super) struct RowPlan {
    /// The columns of the last small batch, their writer if they have one, and the maximum number of rows for it.
    compiled: Option<(Fields, Option<Arc<RecordWriter>>, usize)>,
    /// An empty buffer for each row.
    buffers: Vec<Vec<u8>>,
}

impl std::fmt::Debug for RowPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowPlan").finish_non_exhaustive()
    }
}

impl RowPlan {
    pub(super) fn encode(
        &mut self,
        schema: &WireSchema,
        prefix: &[u8],
        batch: &RecordBatch,
    ) -> Option<LargeBinaryArray> {
        let (row_count, fields) = (batch.num_rows(), batch.schema_ref().fields());
        if !(1..=MAX_ROWS).contains(&row_count) {
            return None;
        }
        self.compiled.take_if(|(planned, ..)| planned.as_ptr() != fields.as_ptr() && planned != fields);
        let (_, writer, max_rows) = self.compiled.get_or_insert_with(|| {
            let max_rows = if has_list(fields) { MAX_ROWS_WITH_LISTS } else { MAX_ROWS };
            (fields.clone(), create_writer(schema, fields).map(Arc::new), max_rows)
        });
        let writer = writer.as_ref().filter(|_| row_count <= *max_rows)?;
        self.buffers.resize(self.buffers.len().max(row_count), Vec::new());
        let outs = &mut self.buffers[..row_count];
        if !prefix.is_empty() {
            outs.iter_mut().for_each(|out| out.extend_from_slice(prefix));
        }
        if writer.write(batch.columns(), 0, outs).is_none() || outs.iter().any(|out| out.len() > MAX_BYTES) {
            self.buffers.clear();
            return None;
        }
        let (data, ends) = drain_buffers(outs);
        LargeBinaryArray::try_new(offsets(ends.into()), data.into(), None).ok()
    }
}

/// Returns the concatenated contents of `buffers` and their offsets.
fn drain_buffers(buffers: &mut [Vec<u8>]) -> (Vec<u8>, Vec<i64>) {
    if let [only] = buffers {
        let data = std::mem::replace(only, Vec::with_capacity((only.len() * 5 / 4 + 64).min(MAX_RETAINED_BYTES)));
        let ends = vec![0, data.len() as i64];
        return (data, ends);
    }
    let mut data = Vec::with_capacity(buffers.iter().map(Vec::len).sum());
    let mut ends = Vec::with_capacity(buffers.len() + 1);
    ends.push(0);
    for buffer in buffers {
        data.append(buffer);
        ends.push(data.len() as i64);
        buffer.shrink_to(MAX_RETAINED_BYTES);
    }
    (data, ends)
}

fn has_list(fields: &Fields) -> bool {
    fields.iter().any(|field| match field.data_type() {
        DataType::Struct(children) => has_list(children),
        data_type => get_item_type(data_type).is_some(),
    })
}

fn create_writer(schema: &WireSchema, fields: &Fields) -> Option<RecordWriter> {
    let definition = schema.definition();
    let Type::Record(record) = &definition[definition.root()] else { return None };
    // A single column `value` may be the whole record.
    let may_be_wrapped = matches!(&fields[..], [only] if only.name() == "value" && only.data_type().is_nested());
    if may_be_wrapped || fields.iter().any(|field| pulsar::is_reserved(field.name())) {
        return None;
    }
    match schema {
        WireSchema::Avro(_) => avro::create_record_writer(&definition, record, fields),
        WireSchema::Json(schema) => {
            json::create_record_writer(&definition, json::Style::for_schema(schema), record, fields)
        }
        #[cfg(feature = "protobuf")]
        WireSchema::Protobuf(schema) => {
            crate::protobuf::create_record_writer(&definition, schema.message(), record, fields)
        }
        _ => None,
    }
}
