//! The Avro peers: arrow-avro, and apache-avro, which produces values and no columns.

use std::{collections::HashMap, hint::black_box};

use anyhow::{Result, ensure};
use apache_avro::{reader::datum::GenericDatumReader, types::Value, writer::datum::GenericDatumWriter};
use arrow_array::{Array, RecordBatch};
use arrow_avro::{
    reader::{Decoder, DecoderMode, ReaderBuilder},
    schema::{SCHEMA_METADATA_KEY, SchemaStore},
    writer::{WriterBuilder, format::AvroBinaryFormat},
};
use colstream_schema::AvroSchema;

use super::{Baseline, Decode, Encode, Peers, get_value_bytes, report_skipped};
use crate::{Case, case::BATCH_ROWS};

/// Creates an arrow-avro decoder for unframed messages.
pub fn create_peer_decoder(schema: &AvroSchema, batch_rows: usize) -> Result<Decoder> {
    let mut store = SchemaStore::new();
    let fingerprint = store.register(arrow_avro::schema::AvroSchema::new(schema.text().to_owned()))?;
    let builder = ReaderBuilder::new().with_batch_size(batch_rows).with_decoder_mode(DecoderMode::UnframedDatum);
    Ok(builder.with_writer_schema_store(store).with_active_fingerprint(fingerprint).build_decoder()?)
}

pub(super) fn add_peers<'a>(schema: &AvroSchema, baseline: &Baseline<'a>, peers: &mut Peers<'a>) -> Result<()> {
    let case = baseline.case;
    let decode = create_peer_decoder(schema, BATCH_ROWS).map(|mut decoder| -> Decode<'a> {
        Box::new(move |callback| {
            for chunk in case.chunks() {
                for message in chunk.iter().flatten() {
                    decoder.decode(message)?;
                }
                decoder.flush()?.into_iter().for_each(&mut *callback);
            }
            Ok(())
        })
    });
    let encoder = |batch: &RecordBatch| -> Result<Encode<'a>> {
        let columns = batch
            .schema_ref()
            .as_ref()
            .clone()
            .with_metadata(HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), schema.text().to_owned())]));
        let row_bytes = get_value_bytes(&case.messages).len() / case.messages.len() * 9 / 8 + 1;
        let builder =
            WriterBuilder::new(columns).with_row_capacity(row_bytes).with_capacity(row_bytes * batch.num_rows());
        let mut encoder = builder.build_encoder::<AvroBinaryFormat>()?;
        Ok(Box::new(move |batch, output| {
            encoder.encode(batch)?;
            let rows = black_box(encoder.flush());
            if let Some(output) = output {
                output.extend(rows.iter().map(|row| row.to_vec()));
            }
            Ok(())
        }))
    };
    peers.add_arrow("arrow-avro", baseline, decode, encoder)?;
    add_apache(schema, case, peers).or_else(|error| report_skipped("apache-avro", "read", &error))
}

fn add_apache<'a>(schema: &AvroSchema, case: &'a Case, peers: &mut Peers<'a>) -> Result<()> {
    // The reader and the writer borrow the schema. It is leaked once for each input.
    let reference: &'static _ = Box::leak(Box::new(apache_avro::Schema::try_from(schema)?));
    let (reader, writer) = (
        GenericDatumReader::builder(reference).build()?,
        GenericDatumWriter::builder(reference).validate(false).build()?,
    );
    let values = case
        .messages
        .iter()
        .flatten()
        .map(|mut message| reader.read_value(&mut message))
        .collect::<Result<Vec<Value>, _>>()?;
    let reencoded =
        values.iter().map(|value| writer.write_value_to_vec(value.clone()).map(Some)).collect::<Result<_, _>>()?;
    let decode =
        |mut messages| case.decoder()?.decode_all(&mut messages).map(|batches| colstream_oracles::rows(&batches));
    ensure!(decode(reencoded)? == decode((&case.messages).into())?, "its values differ from colstream's");
    let read_all = move || {
        case.messages
            .iter()
            .flatten()
            .try_for_each(|mut message| Ok(reader.read_value(&mut message).map(|value| drop(black_box(value)))?))
    };
    let write_all = move || {
        values.chunks(BATCH_ROWS).try_for_each(|chunk| {
            let mut out = Vec::new();
            chunk.iter().try_for_each(|value| Ok(writer.write_value_ref(black_box(&mut out), value).map(drop)?))
        })
    };
    peers.decode.push(("apache-avro", Box::new(read_all)));
    peers.encode.push(("apache-avro", Box::new(write_all)));
    Ok(())
}
