//! Decodes and skips arbitrary text as the value of a JSON field, and compares with `serde_json`.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| colstream_oracles::json::check_text(data));
