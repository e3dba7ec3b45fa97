//! The peer for JSON: arrow-json.

use std::sync::Arc;

use anyhow::Result;
use arrow_json::{LineDelimitedWriter, ReaderBuilder};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::{Baseline, Decode, Encode, Peers, get_value_bytes};
use crate::case::BATCH_ROWS;

/// arrow-json is faster with a UTC offset than with a named time zone.
fn with_offsets(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("+00:00".into())),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_offsets).collect()),
        DataType::List(item) => DataType::List(with_offsets(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(with_offsets(entries), *is_sorted),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), data_type, field.is_nullable()))
}

pub(super) fn add_peers<'a>(columns: &Schema, baseline: &Baseline<'a>, peers: &mut Peers<'a>) -> Result<()> {
    let case = baseline.case;
    let columns = Schema::new(columns.fields().iter().map(with_offsets).collect::<Vec<_>>());
    let decode = ReaderBuilder::new(columns.into()).with_batch_size(BATCH_ROWS).build_decoder().map(
        |mut decoder| -> Decode<'a> {
            Box::new(move |callback| {
                for chunk in case.chunks() {
                    // arrow-json does not need message boundaries, and is fastest with one contiguous buffer.
                    decoder.decode(get_value_bytes(&chunk))?;
                    decoder.flush()?.into_iter().for_each(&mut *callback);
                }
                Ok(())
            })
        },
    );
    let mut text = Vec::new();
    let encode: Encode<'a> = Box::new(move |batch, output| {
        text.clear();
        LineDelimitedWriter::new(&mut text).write(batch)?;
        let lines = std::hint::black_box(&text).split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        if let Some(output) = output {
            output.extend(lines.map(<[u8]>::to_vec));
        }
        Ok(())
    });
    peers.add_arrow("arrow-json", baseline, decode.map_err(Into::into), |_| Ok(encode))
}
