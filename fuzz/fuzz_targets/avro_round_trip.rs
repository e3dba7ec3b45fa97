//! Decodes and encodes valid Avro messages. A sample passes through every Arrow layout, and is compared with apache-avro.

#![no_main]

use colstream::codec::schema::Format;
use colstream_oracles::{Corruption, avro, check_tiles, is_sampled, split_input};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (seed, count, _) = split_input(data);
    let corruption = Corruption::from_bytes(&[]);
    check_tiles(Format::Avro, seed, &corruption);
    if is_sampled(data) {
        avro::check(seed, count, &corruption);
    }
});
