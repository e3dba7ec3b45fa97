//! Random batches are built and read back.

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

/// A repeated field may be long, and compresses well enough to exceed the reader's first buffer.
fn generate_bytes() -> impl Strategy<Value = Vec<u8>> {
    (vec(any::<u8>(), 0..8), prop_oneof![8 => 1..20_usize, 1 => 1000..5000_usize])
        .prop_map(|(bytes, count)| bytes.repeat(count))
}

fn generate_record() -> impl Strategy<Value = OwnedRecord> {
    let timestamp = prop_oneof![any::<i64>(), -1..100_i64];
    let headers = vec((generate_bytes(), option::of(generate_bytes())), 0..3);
    (timestamp, option::of(generate_bytes()), option::of(generate_bytes()), headers).prop_map(
        |(timestamp, key, value, headers)| OwnedRecord {
            offset: 0,
            timestamp,
            timestamp_type: TimestampType::CreateTime,
            key,
            value,
            headers,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_range_has_the_records_that_were_appended(
        batches in vec((select(list_compressions().to_vec()), 0..3_i64, vec(generate_record(), 1..8)), 1..6),
        start in 0..8_i64,
        len in 1..50_i64,
    ) {
        let mut log = Vec::new();
        let mut expected = Vec::new();
        let mut offset = 0;
        for (compression, gap, records) in batches {
            offset += gap;
            log.extend(offset.to_be_bytes());
            let mut builder = BatchBuilder::with_capacity(0);
            for record in records {
                let headers: Vec<_> = record.headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
                let (key, value) = (record.key.as_deref(), record.value.as_deref());
                let max_size = builder.size() + BatchBuilder::estimate_record_size(key, value, &headers);
                builder.append(record.timestamp, key, value, &headers);
                prop_assert!(builder.size() <= max_size);
                expected.push(OwnedRecord { offset, ..record });
                offset += 1;
            }
            log.extend(&builder.finish(compression, None, None)[LENGTH_INDEX..]);
        }
        let offsets = start..start + len;
        expected.retain(|record| offsets.contains(&record.offset));
        let result = read_range(&log, offsets.clone(), FetchConfig::default()).expect_success();
        prop_assert_eq!(result.records, expected);
        prop_assert_eq!(result.position, offset.clamp(offsets.start, offsets.end));
    }
}
