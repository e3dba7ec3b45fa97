//! An error follows the valid records, and has the offset after them.

use super::*;

/// Reads `entry` after a valid batch with offsets 0 and 1.
fn read_after_valid_batch(entry: &[u8]) -> ReadResult {
    read_log(&[&build_batch(0, Compression::None, &["a", "b"]), entry].concat())
}

#[test]
fn rejects_invalid_batch_headers() {
    let cases: [(usize, &[u8], i64, &str); 12] = [
        (0, &(-1_i64).to_be_bytes(), 2, "invalid offset"),
        (0, &i64::MAX.to_be_bytes(), 2, "invalid offset"),
        (LENGTH_INDEX, &(-1_i32).to_be_bytes(), 2, "invalid length"),
        (LENGTH_INDEX, &48_i32.to_be_bytes(), 2, "invalid length"),
        (MAGIC_INDEX, &[3], 2, "unknown message format"),
        (ATTRIBUTES_INDEX, &[0, 5], 2, "unknown compression type 5"),
        (LAST_OFFSET_DELTA_INDEX, &(-1_i32).to_be_bytes(), 2, "invalid offset"),
        (LAST_OFFSET_DELTA_INDEX, &0_i32.to_be_bytes(), 3, "outside its batch"),
        (RECORD_COUNT_INDEX, &(-1_i32).to_be_bytes(), 2, "negative record count"),
        (RECORD_COUNT_INDEX, &1_i32.to_be_bytes(), 3, "more records than it declares"),
        (RECORD_COUNT_INDEX, &3_i32.to_be_bytes(), 4, "fewer than it declares"),
        (RECORD_COUNT_INDEX, &i32::MAX.to_be_bytes(), 4, "fewer than it declares"),
    ];
    for compression in [Compression::None, Compression::Snappy] {
        let batch = build_batch(2, compression, &["c", "d"]);
        for (index, field, offset, reason) in cases {
            read_after_valid_batch(&overwrite_field(&batch, index, field)).assert_error(offset, reason);
        }
    }
}

#[test]
fn rejects_invalid_records() {
    // The zigzag varints are the length, the attributes, two deltas, the key, the value and the header count.
    let valid: &[u8] = &[12, 0, 0, 0, 1, 1, 0];
    let cases: [(&[u8], &str); 12] = [
        (&[1, 0, 0, 2, 1, 1, 0], "record is malformed"),
        (&[0], "record is malformed"),
        (&[10, 0, 0, 2, 1, 1], "record is malformed"),
        (&[14, 0, 0, 2, 1, 1, 0], "record is malformed"),
        (&[0xff; 11], "record is malformed"),
        (&[12, 0, 0, 2, 6, 1, 0], "record is malformed"),
        (&[12, 0, 0, 2, 1, 1, 1], "record is malformed"),
        (&[14, 0, 0, 2, 1, 1, 0, 0], "record is malformed"),
        (valid, "out of order"),
        (&[16, 0, 0, 2, 1, 1, 2, 1, 1], "malformed headers"),
        (&[16, 0, 0, 2, 1, 1, 126, 0, 1], "malformed headers"),
        (&[18, 0, 0, 2, 1, 1, 2, 0, 1, 0], "malformed headers"),
    ];
    let batch = build_batch(0, Compression::None, &["a", "b"]);
    for (record, reason) in cases {
        read_log(&replace_payload(&batch, Compression::None, &[valid, record].concat())).assert_error(1, reason);
    }
}

#[test]
fn any_negative_length_of_a_key_or_a_value_is_null() {
    let batch =
        replace_payload(&build_batch(0, Compression::None, &["a"]), Compression::None, &[12, 0, 0, 0, 3, 127, 0]);
    let record = read_log(&batch).expect_success().records.remove(0);
    assert_eq!((record.key, record.value), (None, None));
}

#[test]
fn rejects_invalid_legacy_message_sets() {
    let build_message = |offset| build_legacy_message(offset, Compression::None, b"value");
    let message = build_message(0);
    let mut corrupt = message.clone();
    corrupt[message.len() - 1] ^= 1;
    let cases = [
        (Vec::new(), "is empty"),
        (message[..5].to_vec(), "invalid length"),
        (message[..message.len() - 1].to_vec(), "invalid length"),
        (vec![0xff; 40], "invalid length"),
        (corrupt, "wrong checksum"),
        (build_legacy_wrapper(0, &message), "is in a compressed message set"),
        ([build_message(1), build_message(0)].concat(), "out of order"),
    ];
    for (messages, reason) in cases {
        read_after_valid_batch(&build_legacy_wrapper(2, &messages)).assert_error(2, reason);
    }
}

#[test]
fn rejects_a_legacy_value_that_does_not_fill_its_message() {
    let mut config = FetchConfig::default();
    config.verifies_checksums = false;
    for value_len in [4, 6] {
        let mut message = build_legacy_message(0, Compression::None, b"value");
        let index = message.len() - b"value".len() - 1;
        message[index] = value_len;
        read_range(&message, ALL_OFFSETS, config).assert_error(0, "do not match its size");
    }
}

#[test]
fn an_error_is_returned_again() {
    let mut reader = RecordReader::from_bytes(vec![0xff; 100].into(), FetchConfig::default());
    assert_eq!(reader.next_set().unwrap_err(), reader.next_set().unwrap_err());
}
