//! Deframes and decodes a message in any outer framing.

#![no_main]

use colstream::codec;

#[path = "../../codec/tests/deframing/invariants.rs"]
mod invariants;

libfuzzer_sys::fuzz_target!(|data: &[u8]| invariants::check(data));
