//! Batches that are larger than one buffer.

use super::*;

/// A record with no key and a value of 1 to 128 MiB has this many other bytes.
const LARGE_RECORD_OVERHEAD: usize = 13;
const LIMIT_OPTION: &str = "exceeds `kafka.receive.message.max.bytes`";

/// Appends the start of a batch that is cut off, so that the log is large enough to get buffers of `SET_BYTES`.
fn pad_log(log: &[u8]) -> Vec<u8> {
    let header = overwrite_field(&build_batch(0, Compression::None, &["a"]), LENGTH_INDEX, &i32::MAX.to_be_bytes());
    [log, &header, &vec![0; SET_BYTES / 32]].concat()
}

#[test]
fn a_highly_compressed_batch_is_read_in_bounded_buffers() {
    let value = vec![7; 100_000];
    let log = build_batch(0, Compression::Zstd, &[&value; 640]);
    assert!(log.len() < 64_000, "the ratio exceeds 1000");
    let mut config = FetchConfig::default();
    config.max_receive_bytes = 2 * value.len();
    let mut reader = RecordReader::from_bytes(log.into(), config);
    let mut record_count = 0;
    while let Some(mut set) = reader.next_set().unwrap() {
        let data = set.data().clone();
        assert!(data.len() <= SET_BYTES);
        while let Some(batch) = set.next_batch() {
            for record in batch.map(Result::unwrap) {
                assert!(record.offset == record_count && data[record.value.unwrap()] == value);
                record_count += 1;
            }
        }
    }
    assert_eq!(record_count, 640);
}

#[test]
fn a_buffer_may_end_at_any_byte_of_a_record_or_of_a_batch() {
    // The second record has a length of two bytes and 109 bytes in total.
    for remaining_bytes in [0, 1, 2, 3, 108, 109, 110] {
        let values = [vec![1; SET_BYTES - LARGE_RECORD_OVERHEAD - remaining_bytes], vec![2; 100]];
        let batch = build_batch(0, Compression::Zstd, &values);
        let batch = overwrite_field(&batch, LAST_OFFSET_DELTA_INDEX, &4_i32.to_be_bytes());
        let result = read_log(&pad_log(&[batch, build_batch(5, Compression::Zstd, &["c"])].concat())).expect_success();
        assert!(result.collect_values() == [&values[0][..], &values[1], b"c"], "{remaining_bytes} bytes remain");
        assert_eq!((result.collect_offsets(), result.position), (vec![0, 1, 5], 6));
        assert_eq!(result.set_sizes.len(), 2);
        assert_eq!(result.set_sizes[0], SET_BYTES);
    }
}

#[test]
fn each_codec_continues_a_batch_in_the_next_buffer() {
    let values: Vec<_> = (0..45).map(|index| vec![index; 100_000]).collect();
    let batch = build_batch(1, Compression::None, &values);
    let raw_snappy = replace_payload(&batch, Compression::Snappy, &compress_raw_snappy(&batch[HEADER_BYTES..]));
    let mut batches = list_compressions().map(|compression| build_batch(1, compression, &values)).to_vec();
    batches.push(raw_snappy);
    for batch in batches {
        let log = [build_batch(0, Compression::Gzip, &["a"]), batch, build_batch(46, Compression::Lz4, &["z"])];
        let result = read_log(&log.concat()).expect_success();
        assert_eq!(result.collect_offsets(), Vec::from_iter(0..47));
        assert!(result.collect_values()[1..46] == values && result.set_sizes.len() > 1);
    }
}

#[test]
fn a_range_may_start_and_end_in_a_later_buffer_and_the_rest_is_not_decompressed() {
    let log = pad_log(&build_batch(0, Compression::Zstd, &[&vec![7; 1_000_000]; 20]));
    let result = read_range(&log, 6..8, FetchConfig::default()).expect_success();
    assert_eq!((result.collect_offsets(), result.position, result.set_sizes.len()), (vec![6, 7], 8, 2));
}

#[test]
fn a_record_may_exceed_a_buffer_but_not_the_limit() {
    let values = [vec![1], vec![2; SET_BYTES + 1], vec![3]];
    let log = build_batch(0, Compression::Zstd, &values);
    let record_bytes = values[1].len() + LARGE_RECORD_OVERHEAD;
    assert!(read_with_limit(&log, record_bytes).expect_success().collect_values() == values, "the values differ");
    read_with_limit(&log, record_bytes - 1).assert_error(1, LIMIT_OPTION);
}

#[test]
fn a_raw_snappy_block_may_not_exceed_the_limit() {
    let batch = build_batch(0, Compression::None, &[&vec![7; 100_000]; 45]);
    let log = replace_payload(&batch, Compression::Snappy, &compress_raw_snappy(&batch[HEADER_BYTES..]));
    read_with_limit(&log, SET_BYTES).assert_error(0, LIMIT_OPTION);
}

#[test]
fn a_legacy_message_set_may_exceed_a_buffer_but_not_the_limit() {
    let value = vec![7; 100_000];
    let messages: Vec<_> = (0..45).map(|offset| build_legacy_message(offset, Compression::None, &value)).collect();
    let log = build_legacy_message(44, Compression::Zstd, &zstd::encode_all(&messages.concat()[..], 1).unwrap());
    let result = read_log(&log).expect_success();
    assert_eq!(result.collect_offsets(), Vec::from_iter(0..45));
    assert!(result.collect_values() == [&value; 45] && result.set_sizes.len() > 1);
    read_with_limit(&log, SET_BYTES).assert_error(0, LIMIT_OPTION);
}

#[test]
fn an_error_in_a_later_buffer_has_the_offset_after_the_earlier_ones() {
    let batch = build_batch(0, Compression::Zstd, &[&vec![7; 1_000_000]; 10]);
    let truncated = replace_payload(&batch, Compression::Zstd, &batch[HEADER_BYTES..batch.len() - 1]);
    read_log(&pad_log(&truncated)).assert_error(8, "zstd decompression failed");
    let miscounted = overwrite_field(&batch, RECORD_COUNT_INDEX, &5_i32.to_be_bytes());
    read_log(&pad_log(&miscounted)).assert_error(4, "more than it declares");
}

#[test]
fn a_payload_of_zeros_is_rejected_in_the_first_buffer() {
    let batch =
        overwrite_field(&build_batch(0, Compression::None, &["a"]), RECORD_COUNT_INDEX, &i32::MAX.to_be_bytes());
    let payload = zstd::encode_all(&vec![0; 2 * SET_BYTES][..], 1).unwrap();
    let result = read_log(&replace_payload(&batch, Compression::Zstd, &payload));
    result.assert_error(0, "record is malformed");
    assert_eq!(result.set_sizes.len(), 0);
}
