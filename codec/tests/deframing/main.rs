//! Tests of the deframer. Python's gzip, zlib, cramjam and fastavro wrote the compressed data and the containers in
//! `seeds`, each of which is a message with the row `ROW`.

#![cfg(feature = "deframer")]

mod invariants;

use std::{fs, io::Write, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use colstream_codec as codec;
use invariants::Case;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

const ROW: &str = r#"{"id":7,"note":"hi"}"#;
const VALUE: &[u8] = b"\x0e\x04hi";
const BLOCK_BYTES: usize = 1 << 20;

fn read_seeds() -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/deframing/seeds")).unwrap();
    let read = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let mut seeds: Vec<_> = entries.flatten().map(read).collect();
    seeds.sort();
    seeds
}

fn create_case(framing: &str) -> Case<'_> {
    Case { framing, is_protobuf: false, header: b"" }
}

fn get_error(case: Case<'_>, message: &[u8], options: &[(&str, &str)]) -> String {
    case.decode(&[Some(message)], options, BLOCK_BYTES).unwrap_err().to_string()
}

#[test]
fn every_framing_gives_the_row_and_keeps_tombstones() {
    for (name, seed) in read_seeds() {
        let (case, message) = Case::parse(&seed).unwrap();
        let rows = case.decode(&[Some(message), None, Some(message)], &[("tombstones", "skip")], BLOCK_BYTES);
        assert_eq!(rows.unwrap(), [ROW, ROW], "{name}");
        let error = case.decode(&[Some(message), None], &[], 1).unwrap_err();
        assert_eq!((error.kind(), error.index()), (codec::ErrorKind::Tombstone, Some(1)), "{name}");
    }
}

#[test]
fn a_truncated_or_extended_message_is_malformed_and_keeps_its_bytes() {
    for (name, seed) in read_seeds() {
        let (case, message) = Case::parse(&seed).unwrap();
        for malformed in [&message[..message.len() - 1], &[message, b"\x80"].concat(), b""] {
            let messages = [message, message, malformed, message].map(Some);
            assert_eq!(case.decode(&messages, &[], BLOCK_BYTES).expect_err(&name).index(), Some(2), "{name}");
            assert_eq!(case.decode(&messages, &[("mode", "DROPMALFORMED")], BLOCK_BYTES).unwrap(), [ROW; 3], "{name}");
            let rows = case.decode(&messages, &[("mode", "PERMISSIVE")], BLOCK_BYTES).unwrap();
            let payload = format!(r#""payload":"{}""#, BASE64_STANDARD.encode(malformed));
            assert!(rows.len() == 4 && rows[2].contains(&payload), "{name}: {rows:?}");
        }
    }
}

#[test]
fn the_error_names_the_framing_that_is_not_set() {
    for (name, seed) in read_seeds() {
        let (case, message) = Case::parse(&seed).unwrap();
        // The first two have no magic bytes, and the last has Confluent's.
        if !case.header.is_empty() || name == "snappy-raw" || name == "apicurio-indexes-proto" {
            continue;
        }
        let expected = format!("set `framing` to `{}`", case.framing.split(',').next().unwrap());
        for framing in ["bare", "confluent"] {
            let error = get_error(Case { framing, ..case }, message, &[]);
            assert!(error.contains(&expected), "{name} as {framing}: {error}");
        }
    }
}

#[test]
fn a_message_may_have_several_values() {
    let sequence = [&[4], VALUE, &[4], VALUE, &[1, 0x80], &[4], VALUE].concat();
    let case = create_case("varint-prefixed");
    let messages = [Some(&sequence[..10]), Some(&sequence)];
    assert_eq!(case.decode(&messages, &[("mode", "DROPMALFORMED")], BLOCK_BYTES).unwrap(), [ROW; 5]);
    assert_eq!(case.decode(&messages, &[], BLOCK_BYTES).unwrap_err().index(), Some(1));
    let error = get_error(case, &vec![0; (1 << 20) + 1], &[]);
    assert!(error.contains("limit of 1048576 values"), "{error}");
}

#[test]
fn the_limit_covers_all_compressed_parts_of_a_message() {
    for (name, seed) in read_seeds() {
        let (case, message) = Case::parse(&seed).unwrap();
        if ["gzip", "zlib", "zstd", "lz4", "snappy", "container"].iter().any(|codec| name.contains(codec)) {
            let error = get_error(case, message, &[("maxDecompressedBytes", "3")]);
            assert!(error.contains("limit of 3 bytes (`maxDecompressedBytes`)"), "{name}: {error}");
        }
    }
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(VALUE).unwrap();
    let compressed = encoder.finish().unwrap();
    let message = [&[u8::try_from(compressed.len()).unwrap()], &compressed[..]].concat().repeat(2);
    let case = create_case("varint-prefixed,zlib");
    assert_eq!(case.decode(&[Some(&message[..]); 2], &[("maxDecompressedBytes", "8")], 1).unwrap(), [ROW; 4]);
    assert!(get_error(case, &message, &[("maxDecompressedBytes", "7")]).contains("limit of 7 bytes"));
    let bomb = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap().repeat(100_000);
    assert!(get_error(create_case("zstd"), &bomb, &[]).contains("limit of 67108864 bytes"));
}

#[test]
fn invalid_options_are_rejected() {
    for (framing, expected) in
        [("gz", "expected one of bare,"), ("glue,gzip", "outermost first"), ("", "expected one of")]
    {
        assert!(get_error(create_case(framing), VALUE, &[]).contains(expected), "{framing}");
    }
    assert!(get_error(create_case("gzip"), VALUE, &[("maxDecompressedBytes", "2000000000")]).contains("at most"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn corrupted_messages_keep_the_invariants(
        (_, mut input) in proptest::sample::select(read_seeds()),
        edits in proptest::collection::vec((any::<Index>(), any::<Option<u8>>()), 1..3),
    ) {
        let start = input.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        for (index, byte) in edits {
            let index = start + index.index(input.len() - start);
            match byte {
                Some(byte) => input[index] = byte,
                None => _ = input.remove(index),
            }
        }
        invariants::check(&input);
    }
}
