//! Compares tiles with single messages, in blocks that are long enough for the vectorized loops and for placeholders.
//!
//! It reuses a few generated samples, so it is much faster than the comparisons with the reference libraries.

use std::sync::OnceLock;

use arrow_array::{Array, RecordBatch};
use colstream_codec::{
    Decoder, Encoder, Mode,
    schema::{Format, WireSchema},
};
use fastrand::Rng;

use crate::{Corruption, avro, json, protobuf};

const SAMPLE_COUNT: usize = 64;
const MESSAGE_COUNT: usize = 26;
/// Longer messages would make a check slow. The comparisons with the reference libraries have no such limit.
const MAX_MESSAGE_BYTES: usize = 200;

/// A random schema, and messages that another library wrote.
pub(crate) type Sample = (WireSchema, Vec<Vec<u8>>);

fn get_sample(format: Format, index: usize) -> &'static Sample {
    static SAMPLES: [[OnceLock<Sample>; SAMPLE_COUNT]; 3] = [const { [const { OnceLock::new() }; SAMPLE_COUNT] }; 3];
    let (samples, generate): (_, fn(&mut Rng, usize) -> Sample) = match format {
        Format::Avro => (&SAMPLES[0], avro::generate_sample),
        Format::Json => (&SAMPLES[1], json::generate_sample),
        Format::Protobuf => (&SAMPLES[2], protobuf::generate_sample),
    };
    samples[index].get_or_init(|| {
        let mut rng = Rng::with_seed(index as u64);
        loop {
            let (schema, mut messages) = generate(&mut rng, 2 * MESSAGE_COUNT);
            messages.retain(|message| message.len() <= MAX_MESSAGE_BYTES);
            if messages.len() >= MESSAGE_COUNT {
                messages.truncate(MESSAGE_COUNT);
                return (schema, messages);
            }
        }
    })
}

/// Decodes a corrupted sample in a lenient mode. Without corruption, also encodes its rows by columns and by rows.
pub fn check_tiles(format: Format, seed: u64, corruption: &Corruption) {
    let rng = &mut Rng::with_seed(seed);
    let (schema, messages) = get_sample(format, rng.usize(..SAMPLE_COUNT));
    let mut messages = messages.clone();
    rng.shuffle(&mut messages);
    let is_intact = !corruption.apply(&mut messages).contains(&false);
    let mode = if is_intact || rng.bool() { Mode::DropMalformed } else { Mode::Permissive };
    let mut decoder = Decoder::builder().with_schema(schema.clone()).with_mode(mode).build().unwrap();
    messages.iter().for_each(|message| decoder.decode_message(Some(message)).unwrap());
    let expected = Vec::from_iter(decoder.flush().unwrap());
    let batches = decoder.decode_all(&mut messages.iter().map(Some).collect()).unwrap();
    batches.iter().flat_map(RecordBatch::columns).for_each(|column| column.to_data().validate_full().unwrap());
    assert_eq!(batches, expected, "tiles against single messages");
    if is_intact {
        compare_encoders(schema, &batches[0]);
    }
}

fn compare_encoders(schema: &WireSchema, batch: &RecordBatch) {
    let mut encoder = Encoder::new(schema).unwrap();
    let many_rows = arrow_select::concat::concat_batches(batch.schema_ref(), [batch; 3]).unwrap();
    let payloads = encoder.encode(&many_rows).unwrap().payloads;
    assert_eq!(
        payloads.slice(payloads.len() - 8, 8),
        encoder.encode(&batch.slice(MESSAGE_COUNT - 8, 8)).unwrap().payloads
    );
}
