//! Decodes corrupted Protobuf messages in tiles, and round-trips a sample against prost-reflect.

#![no_main]

use colstream::codec::schema::Format;
use colstream_oracles::{check_tiles, is_sampled, protobuf, split_input};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (seed, count, corruption) = split_input(data);
    check_tiles(Format::Protobuf, seed, &corruption);
    if is_sampled(data) {
        protobuf::check(seed, count, &corruption);
    }
});
