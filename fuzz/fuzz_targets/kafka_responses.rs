//! Passes a sequence of responses through their decoders and the state machines for metadata, fetches and produces.
//!
//! Each response is an API key, a version, the elapsed time in units of 100 ms, a 16-bit length and the body.

#![no_main]

// The entry point exists only under cargo-fuzz.
#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    use std::time::Duration;

    use colstream_kafka::{bytes::Bytes, fuzzing::Session};

    let mut session = Session::default();
    let mut input = input;
    while let Some((&[api_key, version, elapsed, high, low], rest)) = input.split_first_chunk() {
        let body;
        (body, input) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        let elapsed = Duration::from_millis(100) * elapsed.into();
        session.apply_response(api_key.into(), version.into(), Bytes::copy_from_slice(body), elapsed);
    }
});
