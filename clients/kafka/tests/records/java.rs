//! Logs that `Fixtures.java` wrote and read with Kafka's own classes.

use std::{fmt::Write, fs};

use colstream_kafka::records::Sequence;

use super::*;

/// Each continues the offsets of the previous one.
const LOG_NAMES: [&str; 4] = ["format_0", "format_1", "format_2", "compacted"];

fn read_fixture(file_name: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/records/fixtures/{file_name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn concatenate_logs() -> Vec<u8> {
    LOG_NAMES.map(|name| read_fixture(&format!("{name}.bin"))).concat()
}

fn assert_matches_java(name: &str) {
    let quote = |bytes: &Option<Vec<u8>>| match bytes {
        Some(bytes) => format!("'{}'", bytes.escape_ascii()),
        None => "null".to_owned(),
    };
    let result = read_log(&read_fixture(&format!("{name}.bin"))).expect_success();
    let mut text = String::new();
    for OwnedRecord { offset, timestamp, timestamp_type, key, value, headers } in &result.records {
        write!(text, "{offset} {timestamp} {} {} {}", *timestamp_type as i8, quote(key), quote(value)).unwrap();
        for (name, value) in headers {
            write!(text, " {}={}", name.escape_ascii(), quote(value)).unwrap();
        }
        text.push('\n');
    }
    writeln!(text, "end {}", result.position).unwrap();
    assert_eq!(text, String::from_utf8(read_fixture(&format!("{name}.txt"))).unwrap());
}

#[test]
fn reads_format_0_with_its_incorrect_lz4_header_checksum() {
    assert_matches_java("format_0");
}

#[test]
fn reads_format_1_with_relative_offsets_and_log_append_time() {
    assert_matches_java("format_1");
}

#[test]
fn reads_format_2_with_headers_64_bit_timestamp_deltas_and_log_append_time() {
    assert_matches_java("format_2");
}

#[test]
fn reads_a_delete_horizon_and_advances_past_gaps_control_batches_and_empty_batches() {
    assert_matches_java("compacted");
}

#[test]
fn builds_the_same_bytes_as_java() {
    let mut builder = BatchBuilder::with_capacity(0);
    builder.append(1_773_480_413_589, Some(b"key"), None, &[(b"b", Some(b"1")), (b"", Some(b"")), (b"b", None)]);
    builder.append(5, None, Some(&[b'v'; 64]), &[]);
    let sequence = Sequence { producer_id: 7, producer_epoch: 8, base_sequence: 9, is_transactional: false };
    assert_eq!(builder.finish(Compression::None, None, Some(sequence)), read_fixture("produced.bin"));
    assert_matches_java("produced");
}

#[test]
fn reads_every_range_of_a_log_with_all_formats() {
    let log = concatenate_logs();
    let read_records = |name| read_log(&read_fixture(&format!("{name}.bin"))).records;
    let records = LOG_NAMES.map(read_records).concat();
    let end_offset = read_log(&log).position;
    for start in 0..end_offset {
        for end in [start + 1, (start + 6).min(end_offset), end_offset] {
            let result = read_range(&log, start..end, FetchConfig::default()).expect_success();
            let expected = records.iter().filter(|record| (start..end).contains(&record.offset));
            assert!(result.records.iter().eq(expected), "{start}..{end}: {result:?}");
            assert_eq!(result.position, end, "{start}..{end}");
        }
    }
}

#[test]
fn ignores_a_last_batch_that_is_cut_at_any_byte() {
    let log = concatenate_logs();
    let all = read_log(&log);
    let mut boundary = 0;
    while boundary < log.len() {
        let complete = read_log(&log[..boundary]).expect_success();
        assert!(complete.records.iter().eq(all.records.iter().filter(|record| record.offset < complete.position)));
        let length = u32::from_be_bytes(*log[boundary + LENGTH_INDEX..].first_chunk().unwrap());
        let next_boundary = boundary + LENGTH_INDEX + 4 + length as usize;
        for len in boundary + 1..next_boundary {
            let result = read_log(&log[..len]).expect_success();
            assert_eq!((result.records.len(), result.position), (complete.records.len(), complete.position));
        }
        boundary = next_boundary;
    }
}

#[test]
fn detects_a_corrupt_byte_in_each_format_unless_checksums_are_disabled() {
    for name in &LOG_NAMES[..3] {
        let mut log = read_fixture(&format!("{name}.bin"));
        let key_index = log.windows(3).position(|window| window == b"key").unwrap();
        log[key_index] = b'K';
        read_log(&log).assert_error(0, "wrong checksum");
        let mut config = FetchConfig::default();
        config.verifies_checksums = false;
        assert_eq!(read_range(&log, ALL_OFFSETS, config).expect_success().records[0].key.as_deref(), Some(&b"Key"[..]));
    }
}
