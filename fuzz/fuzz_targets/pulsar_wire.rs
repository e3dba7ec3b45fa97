//! Pulsar's frames, entries, chunks, message ids and topic names.

#![no_main]

#[path = "../../clients/pulsar/tests/parser_invariants/mod.rs"]
mod parser_invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| parser_invariants::check_parsers(data));
