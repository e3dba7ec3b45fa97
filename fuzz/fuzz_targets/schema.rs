//! Parses arbitrary text as a schema of each format with the files that it imports, and decodes arbitrary bytes with it.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| colstream_oracles::check_schema(data));
