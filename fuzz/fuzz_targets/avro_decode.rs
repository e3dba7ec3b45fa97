//! Decodes corrupted Avro messages in tiles, and compares a sample, of one version or several, with apache-avro.

#![no_main]

use colstream::codec::schema::Format;
use colstream_oracles::{avro, check_tiles, is_sampled, split_input};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (seed, count, corruption) = split_input(data);
    check_tiles(Format::Avro, seed, &corruption);
    if is_sampled(data) {
        if seed % 4 == 0 {
            avro::check_versions(seed, count, &corruption)
        } else {
            avro::check(seed, count, &corruption)
        }
    }
});
