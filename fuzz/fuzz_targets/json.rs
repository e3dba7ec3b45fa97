//! Decodes corrupted JSON messages in tiles, and round-trips a sample against `serde_json` and without a schema.

#![no_main]

use colstream::codec::schema::Format;
use colstream_oracles::{check_tiles, inference, is_sampled, json, split_input};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (seed, count, corruption) = split_input(data);
    check_tiles(Format::Json, seed, &corruption);
    if is_sampled(data) {
        json::check(seed, count, &corruption);
        inference::check_list(seed, count);
        inference::check_stream(seed, count.min(40));
    }
});
