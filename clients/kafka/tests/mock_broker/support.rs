//! Calls of the client that several areas share. Each fails instead of hanging.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use colstream_kafka::{
    ClientConfig, Consumer, Error, ErrorKind, FetchEvent, FetchRange, Fetcher, LossCause, OffsetSpec, Producer,
    ProducerRecord, Result, transport::Cancellation,
};

use crate::broker::{TEST_TIMEOUT, TOPIC, decode_value, encode_value};

/// The `batch_bytes` with which a batch has one record.
pub(crate) const SINGLE_RECORD_BATCH_BYTES: usize = 200;

/// What a fetcher returned for one range.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Fetched {
    pub(crate) offsets: Vec<i64>,
    pub(crate) values: Vec<i64>,
    /// The cause and the resume offset of each.
    pub(crate) losses: Vec<(LossCause, i64)>,
}

impl Fetched {
    /// Returns the expected result for records that the mock created, whose values are their offsets.
    pub(crate) fn from_offsets(offsets: impl IntoIterator<Item = i64>) -> Self {
        let offsets = Vec::from_iter(offsets);
        Self { values: offsets.clone(), offsets, losses: Vec::new() }
    }

    pub(crate) fn with_loss(mut self, cause: LossCause, resume_offset: i64) -> Self {
        self.losses.push((cause, resume_offset));
        self
    }
}

pub(crate) fn create_deadline() -> Cancellation {
    Cancellation::default().with_timeout(TEST_TIMEOUT)
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < TEST_TIMEOUT, "the condition is false after {TEST_TIMEOUT:?}");
        thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub(crate) fn assert_error<T>(result: Result<T>, kind: ErrorKind, expected_text: &str) -> Error {
    let Err(error) = result else { panic!("expected an error with {expected_text:?}") };
    assert!(error.kind() == kind && error.to_string().contains(expected_text), "{:?}: {error}", error.kind());
    error
}

pub(crate) fn create_consumer(config: &ClientConfig) -> Consumer {
    Consumer::new(config).unwrap()
}

pub(crate) fn create_range(partition: i32, offsets: Range<i64>) -> FetchRange {
    FetchRange { topic: TOPIC.into(), topic_id: None, partition, offsets }
}

pub(crate) fn list_end_offset(consumer: &Consumer, partition: i32) -> Result<i64> {
    Ok(consumer.list_offsets(&[(TOPIC, partition, OffsetSpec::Latest)], &create_deadline())?[0].unwrap())
}

/// Fetches `offsets` of partition 0.
pub(crate) fn fetch_range(consumer: &Consumer, offsets: Range<i64>) -> Result<Fetched> {
    Ok(fetch_ranges(consumer, vec![create_range(0, offsets)])?.remove(0))
}

/// Fetches all that is visible in `partition`.
pub(crate) fn fetch_partition(consumer: &Consumer, partition: i32) -> Fetched {
    let range = create_range(partition, 0..list_end_offset(consumer, partition).unwrap());
    fetch_ranges(consumer, vec![range]).unwrap().remove(0)
}

pub(crate) fn fetch_ranges(consumer: &Consumer, ranges: Vec<FetchRange>) -> Result<Vec<Fetched>> {
    let range_count = ranges.len();
    drain_fetcher(&mut consumer.fetch(ranges), range_count)
}

pub(crate) fn drain_fetcher(fetcher: &mut Fetcher, range_count: usize) -> Result<Vec<Fetched>> {
    let mut results = vec![Fetched::default(); range_count];
    loop {
        match fetcher.poll(TEST_TIMEOUT)? {
            FetchEvent::Records(mut set) => {
                let data = set.data().clone();
                while let Some(batch) = set.next_batch() {
                    let result = &mut results[batch.range_index()];
                    for record in batch {
                        let record = record.unwrap();
                        result.offsets.push(record.offset);
                        result.values.push(decode_value(&data[record.value.unwrap()]));
                    }
                }
            }
            FetchEvent::Loss(loss) => results[loss.range_index].losses.push((loss.cause, loss.resume_offset)),
            FetchEvent::Pending => panic!("the fetch has stalled; last error: {:?}", fetcher.get_last_error()),
            FetchEvent::Finished => return Ok(results),
        }
    }
}

pub(crate) fn connect_producer(config: &ClientConfig) -> Producer {
    Producer::connect(config, &create_deadline()).unwrap()
}

/// Appends a record for each of `values`, without a flush.
pub(crate) fn append_values(producer: &mut Producer, partition: i32, values: Range<i64>) -> Result<()> {
    let deadline = create_deadline();
    let mut appender = producer.open_topic(TOPIC, &deadline)?;
    for value in values.map(encode_value) {
        appender.append(&ProducerRecord {
            value: Some(&value),
            partition: Some(partition),
            ..ProducerRecord::default()
        })?;
    }
    Ok(())
}

/// Appends a record for each of `values` to partition 0, and flushes.
pub(crate) fn send_values(producer: &mut Producer, values: Range<i64>) -> Result<()> {
    append_values(producer, 0, values)?;
    producer.flush(&create_deadline())
}
