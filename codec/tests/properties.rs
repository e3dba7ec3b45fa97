//! Property tests: random schemas and values are decoded and encoded against reference libraries, with and without
//! corruption.

use colstream_codec::schema::Format;
use colstream_oracles::{Corruption, avro, check_tiles, inference, json, protobuf};
use proptest::{prelude::*, test_runner::RngSeed};

/// Occasionally spans several tiles, and includes a single message.
fn message_counts() -> impl Strategy<Value = usize> {
    prop_oneof![8 => 1..40_usize, 1 => 250..300_usize]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), max_shrink_iters: 64, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn avro_agrees_with_apache_avro(seed: u64, count in message_counts(), edits in 0..4_usize) {
        avro::check(seed, count, &Corruption::random(seed, edits));
    }

    #[test]
    fn interleaved_avro_versions_agree_with_apache_avro(seed: u64, count in message_counts(), edits in 0..2_usize) {
        avro::check_versions(seed, count, &Corruption::random(seed, edits));
    }

    #[test]
    fn tiles_agree_with_single_messages(seed: u64, edits in 0..4_usize) {
        for format in [Format::Avro, Format::Json, Format::Protobuf] {
            check_tiles(format, seed, &Corruption::random(seed, edits));
        }
    }

    #[test]
    fn json_agrees_with_serde_json(seed: u64, count in message_counts(), edits in 0..4_usize) {
        json::check(seed, count, &Corruption::random(seed, edits));
    }

    #[test]
    fn json_without_a_schema_is_restored_from_a_list(seed: u64, count in message_counts()) {
        inference::check_list(seed, count);
    }

    #[test]
    fn json_without_a_schema_is_restored_from_a_stream_with_restarts(seed: u64, count in 1..40_usize) {
        inference::check_stream(seed, count);
    }

    #[test]
    fn json_round_trips_under_a_partial_schema(seed: u64, count in message_counts()) {
        json::check_partial_schema(seed, count);
    }

    #[test]
    fn json_syntax_agrees_with_serde_json(text in r#"([\[\]{}:, "]|-?[0-9]{1,3}|[.eE+]|true|null|"a"|\\u[d0][8c0]00|\\n){1,8}"#) {
        json::check_text(text.as_bytes());
    }

    #[test]
    fn protobuf_round_trips_under_a_partial_schema(seed: u64, count in message_counts()) {
        protobuf::check_partial_schema(seed, count);
    }

    #[test]
    fn protobuf_agrees_with_prost_reflect(seed: u64, count in message_counts(), edits in 0..4_usize) {
        protobuf::check(seed, count, &Corruption::random(seed, edits));
    }
}

#[cfg(colstream_portable)]
#[test]
fn the_portable_cfg_disables_cpu_features() {
    assert!(!colstream_codec::uses_cpu_features());
}
