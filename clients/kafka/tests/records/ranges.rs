//! Offsets and positions.

use super::*;

#[test]
fn uncompressed_records_are_not_copied() {
    let log = [build_batch(0, Compression::None, &["a"]), build_batch(1, Compression::None, &["b"])].concat();
    let log_range = log.as_ptr_range();
    let mut reader = RecordReader::from_bytes(log.into(), FetchConfig::default());
    assert_eq!(reader.next_set().unwrap().unwrap().data().as_ptr_range(), log_range);
    assert!(reader.next_set().unwrap().is_none());
}

#[test]
fn a_batch_continues_after_the_last_record_that_was_returned() {
    let log = build_batch(0, Compression::None, &["a", "b", "c"]);
    let mut set = RecordReader::from_bytes(log.into(), FetchConfig::default()).next_set().unwrap().unwrap();
    for offset in 0..3 {
        assert_eq!(set.next_batch().unwrap().next().unwrap().unwrap().offset, offset);
    }
    assert!(set.next_batch().unwrap().next().is_none());
    assert!(set.next_batch().is_none());
}

#[test]
fn offsets_that_were_already_read_are_not_repeated() {
    for compression in [Compression::None, Compression::Lz4] {
        let batches = [(0, ["a", "b"]), (1, ["b", "c"]), (0, ["a", "b"])];
        let log = batches.map(|(offset, values)| build_batch(offset, compression, &values)).concat();
        let result = read_log(&log).expect_success();
        assert_eq!((result.collect_offsets(), result.position), (vec![0, 1, 2], 3));
    }
}

#[test]
fn formats_may_alternate_within_one_set() {
    let log = [
        build_batch(0, Compression::None, &["a"]),
        build_legacy_message(1, Compression::None, b"b"),
        build_batch(2, Compression::Zstd, &["c"]),
        build_legacy_wrapper(3, &build_legacy_message(0, Compression::None, b"d")),
        build_batch(4, Compression::Snappy, &["e"]),
    ];
    let result = read_log(&log.concat()).expect_success();
    assert_eq!(result.collect_values(), [b"a", b"b", b"c", b"d", b"e"]);
    assert_eq!((result.collect_offsets(), result.set_sizes.len()), (vec![0, 1, 2, 3, 4], 1));
}

#[test]
fn bytes_after_the_range_are_not_parsed() {
    let log = [build_batch(0, Compression::None, &["a", "b"]), vec![0xff; 100]].concat();
    assert_eq!(read_range(&log, 0..2, FetchConfig::default()).expect_success().collect_offsets(), [0, 1]);
    read_log(&log).assert_error(2, "unknown message format");
}
