//! Reads the input as a log, with and without checksums, and then writes and reads the batches that it describes.

#![no_main]

use std::ops::Range;

use colstream_kafka::{
    Compression, FetchConfig,
    bytes::Bytes,
    records::{BatchBuilder, Malformed, RecordReader},
};
use libfuzzer_sys::arbitrary::{Arbitrary, Unstructured};

/// The timestamp, the key, the value and the headers.
type Record = (i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

/// Returns the records that precede the first error, and asserts that offsets and positions ascend within `offsets`.
fn read_log(log: &Bytes, offsets: Range<i64>, verifies_checksums: bool) -> (Vec<(i64, Record)>, Result<(), Malformed>) {
    let mut config = FetchConfig::default();
    config.verifies_checksums = verifies_checksums;
    config.max_receive_bytes = 8 << 20;
    let mut reader = RecordReader::from_range(log.clone(), offsets.clone(), config);
    let mut records = Vec::new();
    let mut position = offsets.start;
    let mut read_all = || -> Result<(), Malformed> {
        while let Some(mut set) = reader.next_set()? {
            let data = set.data().clone();
            let mut data_position = 0;
            let mut copy_field = |range: Range<usize>| {
                assert!(range.start >= data_position, "{range:?} starts before {data_position}");
                data_position = range.end;
                data[range].to_vec()
            };
            while let Some(mut batch) = set.next_batch() {
                for record in &mut batch {
                    let record = record?;
                    assert!((position..offsets.end).contains(&record.offset));
                    position = record.offset + 1;
                    let (key, value) = (record.key.map(&mut copy_field), record.value.map(&mut copy_field));
                    let headers = record.headers.map_while(Result::ok);
                    let headers = headers.map(|(name, value)| (name.to_vec(), value.map(<[u8]>::to_vec))).collect();
                    records.push((record.offset, (record.timestamp, key, value, headers)));
                }
                assert!((position..=offsets.end).contains(&batch.next_offset()));
                position = batch.next_offset();
            }
        }
        Ok(())
    };
    let result = read_all();
    if let Err(error) = &result {
        assert!(error.offset >= position, "{error} precedes position {position}");
    }
    (records, result)
}

fn check_arbitrary_log(input: &[u8]) {
    let log = Bytes::copy_from_slice(input);
    let (unverified, _) = read_log(&log, 0..i64::MAX, false);
    let (verified, _) = read_log(&log, 0..i64::MAX, true);
    assert!(unverified.starts_with(&verified));
    _ = read_log(&log, 3..12, false);
}

/// Each batch has a compression type, a gap before its offsets, a number of repetitions and records.
fn check_round_trip(batches: Vec<(u8, u8, u8, Vec<Record>)>, start_offset: i64) {
    let mut log = Vec::new();
    let mut expected = Vec::new();
    let mut offset = 0;
    for (compression, gap, repetitions, records) in batches.into_iter().filter(|batch| !batch.3.is_empty()).take(4) {
        offset += i64::from(gap);
        log.extend(offset.to_be_bytes());
        let mut builder = BatchBuilder::with_capacity(0);
        for mut record in records {
            // Repetition makes the batch larger than the buffer that the reader chooses for its compressed size.
            record.2 = record.2.map(|value| value.repeat(repetitions.into()));
            let headers: Vec<_> = record.3.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
            builder.append(record.0, record.1.as_deref(), record.2.as_deref(), &headers);
            expected.push((offset, record));
            offset += 1;
        }
        let (_, compression) = Compression::NAMES[usize::from(compression) % Compression::NAMES.len()];
        log.extend(&builder.finish(compression, Some(1), None)[size_of_val(&offset)..]);
    }
    expected.retain(|&(offset, _)| offset >= start_offset);
    assert_eq!(read_log(&log.into(), start_offset..i64::MAX, true), (expected, Ok(())));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_arbitrary_log(input);
    if let Ok((start_offset, batches)) = <(u8, _)>::arbitrary_take_rest(Unstructured::new(input)) {
        check_round_trip(batches, start_offset.into());
    }
});
