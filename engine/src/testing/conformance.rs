//! Checks the contract of [`Broker`] and [`Fetcher`](crate::Fetcher), on topics whose messages are known.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arrow_array::{Array, BinaryArray};
use serde::Deserialize;

use super::Message;
use crate::{
    Broker, FetchOptions, Loss, Partition, Position, RawBatch, RawBatchBuilder, Result, Seek, Split, Stop,
    SubscriptionState, bail, generate_id,
};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// The contents of the topics that a broker selects. Each message costs several fetches, so a few dozen are enough.
#[derive(Debug, Clone, Deserialize)]
pub struct ExpectedTopics {
    /// The sorted partitions, each with its readable messages. `schema_version` must be `None`.
    pub partitions: Vec<(Partition, Vec<Message>)>,
    /// The expected [`Listing::missing`](crate::Listing::missing).
    pub missing: Vec<Partition>,
}

/// Runs every check. It creates one subscription, and deletes it if it retains messages.
///
/// # Panics
///
/// Panics if `broker` violates the contract, with a message that names the rule.
pub fn check_broker(broker: Arc<dyn Broker>, expected: &ExpectedTopics) -> Result<()> {
    let suite = Suite { broker, stop: Stop::default() };
    suite.check_listing(expected)?;
    let ranges = suite.resolve_ranges(expected)?;
    let partition_records = suite.fetch_records(&ranges, FetchOptions::default().max_rows)?;
    assert_eq!(suite.fetch_records(&ranges, 1)?, partition_records, "the batch size does not change the messages");
    for ((range, records), (_, expected_messages)) in ranges.iter().zip(&partition_records).zip(&expected.partitions) {
        let partition = &range.partition;
        let messages: Vec<_> = records.iter().map(|(_, message)| message.clone()).collect();
        assert_eq!(messages, *expected_messages, "{partition}: a fetch returns every message, in order");
        suite.check_positions(range, records);
        suite.check_subranges(range, records)?;
        suite.check_time_lookups(range, records)?;
        suite.check_loss(range, records)?;
    }
    suite.check_subscription(&ranges)
}

type Record = (Position, Message);

struct Suite {
    broker: Arc<dyn Broker>,
    stop: Stop,
}

impl Suite {
    fn check_listing(&self, expected: &ExpectedTopics) -> Result<()> {
        let listing = self.broker.list_partitions(&self.stop)?;
        let partitions: Vec<_> = listing.partitions.iter().map(|(partition, _)| partition).collect();
        let expected_partitions: Vec<_> = expected.partitions.iter().map(|(partition, _)| partition).collect();
        assert_eq!(partitions, expected_partitions, "a listing has the selected partitions, sorted");
        assert_eq!(listing.missing, expected.missing, "a listing has the missing topics");
        assert_eq!(self.broker.list_partitions(&self.stop)?, listing, "topic ids are stable");
        for partition in partitions {
            assert!(self.broker.is_selected(partition), "{partition}: a listed partition is selected");
            let other = Partition::new(&format!("{}-unselected", partition.topic), 0);
            assert!(!self.broker.is_selected(&other), "{other}: another topic is not selected");
        }
        Ok(())
    }

    /// Resolves the start and the end of every partition in one call.
    fn resolve_ranges(&self, expected: &ExpectedTopics) -> Result<Vec<Split>> {
        assert_eq!(self.broker.resolve_positions(&[], &self.stop)?, [], "an empty lookup succeeds");
        let mut requests = Vec::new();
        for (partition, _) in &expected.partitions {
            requests.extend([(partition.clone(), Seek::Earliest), (partition.clone(), Seek::Latest)]);
        }
        let positions = self.broker.resolve_positions(&requests, &self.stop)?;
        assert_eq!(positions.len(), requests.len(), "a lookup returns one position for each request");
        let mut ranges = Vec::new();
        for ((partition, _), bounds) in expected.partitions.iter().zip(positions.chunks(2)) {
            let &[Some(start), Some(end)] = bounds else { panic!("{partition}: a partition has a start and an end") };
            ranges.push(Split::new(partition.clone(), start, end));
        }
        Ok(ranges)
    }

    fn check_positions(&self, Split { partition, start, end, .. }: &Split, records: &[Record]) {
        let capabilities = self.broker.capabilities();
        assert!(capabilities.first_position <= *start, "{partition}: `first_position` precedes every position");
        assert!(records.is_sorted_by(|a, b| a.0 < b.0), "{partition}: positions increase");
        for position in [start, end].into_iter().chain(records.iter().map(|(position, _)| position)) {
            assert!(capabilities.kind.is_valid_position(*position), "{partition}: {position} is of the broker's kind");
        }
        let distance = self.broker.measure_distance(partition, *end, *end, &self.stop);
        assert_eq!(distance, Some(0), "{partition}: the lag at the end is 0");
    }

    /// Divides the partition before and after each message, as a checkpoint can.
    fn check_subranges(&self, range: &Split, records: &[Record]) -> Result<()> {
        let Split { partition, start, end, .. } = range;
        for (index, &(position, _)) in records.iter().enumerate() {
            for (boundary, count) in [(position, index), (position.successor(), index + 1)] {
                let prefix = self.fetch_range(partition, *start, boundary)?;
                assert_eq!(prefix, records[..count], "{partition}: a fetch excludes its end, {boundary}");
                let suffix = self.fetch_range(partition, boundary, *end)?;
                assert_eq!(suffix, records[count..], "{partition}: a fetch includes its start, {boundary}");
            }
        }
        Ok(())
    }

    fn check_time_lookups(&self, Split { partition, .. }: &Split, records: &[Record]) -> Result<()> {
        let is_ordered = records.is_sorted_by_key(|(_, message)| message.timestamp);
        if !is_ordered && !self.broker.capabilities().has_exact_time_lookup {
            return Ok(());
        }
        let mut times = vec![0];
        times.extend(records.iter().flat_map(|(_, message)| [message.timestamp.max(0), message.timestamp + 1]));
        times.sort_unstable();
        times.dedup();
        for time in times {
            let found = self.broker.resolve_positions(&[(partition.clone(), Seek::Time(time))], &self.stop)?[0];
            let index = records.iter().position(|(position, _)| found.is_some_and(|found| *position >= found));
            let expected_index = records.iter().position(|(_, message)| message.timestamp >= time);
            // A transaction marker or an aborted record has a timestamp too, so a lookup may end early at one.
            let is_at_hidden_record = index.is_some_and(|index| found != Some(records[index].0))
                && found.is_some_and(|found| found.offset().is_some());
            if is_at_hidden_record {
                let skips_nothing = expected_index.is_none_or(|expected| index <= Some(expected));
                assert!(skips_nothing, "{partition}: a lookup skips no message at or after {time}");
            } else {
                assert_eq!(index, expected_index, "{partition}: a lookup finds the first message at or after {time}");
            }
        }
        Ok(())
    }

    /// Fetches from a position before the start of the partition, if there is one.
    fn check_loss(&self, range: &Split, records: &[Record]) -> Result<()> {
        let deleted = match range.start {
            _ if range.is_empty() => return Ok(()),
            Position::Offset(offset @ 1..) => Position::Offset(offset - 1),
            Position::Message { ledger: ledger @ 1.., .. } => {
                Position::Message { ledger: ledger - 1, entry: 0, index: 0 }
            }
            _ => return Ok(()),
        };
        let partition = &range.partition;
        let (fetched, losses) = self.fetch(&[Split::new(partition.clone(), deleted, range.end)], 1000)?;
        let expected_loss = Loss { split: 0, resume: range.start, reason: None };
        assert_eq!(losses, [expected_loss], "{partition}: a deleted start is reported once");
        assert_eq!(fetched[0], records, "{partition}: a fetch resumes after a loss");
        Ok(())
    }

    fn check_subscription(&self, ranges: &[Split]) -> Result<()> {
        let Some(name) = self.broker.get_subscription_name(&generate_id()) else { return Ok(()) };
        let starts: Vec<_> = ranges.iter().map(|range| (range.partition.clone(), range.start)).collect();
        let ends: Vec<_> = ranges.iter().map(|range| (range.partition.clone(), range.end.max(range.start))).collect();
        self.broker.commit_offsets(&name, &starts, SubscriptionState::New, &self.stop)?;
        self.broker.commit_offsets(&name, &[], SubscriptionState::Existing, &self.stop)?;
        self.broker.commit_offsets(&name, &ends, SubscriptionState::Existing, &self.stop)?;
        if !self.broker.capabilities().subscription_retains_messages {
            return Ok(());
        }
        for Split { partition, end, .. } in ranges.iter().filter(|range| !range.is_empty()) {
            let evidence = self.broker.get_trim_evidence(partition, Some(&name), &self.stop)?;
            assert!(evidence.last_written >= Some(*end), "{partition}: `last_written` is at least the end");
            assert!(evidence.mark_delete < Some(*end), "{partition}: a subscription retains the checkpoint's entry");
        }
        let partitions: Vec<_> = ranges.iter().map(|range| range.partition.clone()).collect();
        let delete = || self.broker.delete_subscription(&name, &partitions, &self.stop);
        assert_eq!([delete()?, delete()?], [true, false], "a subscription exists from its commit to its deletion");
        Ok(())
    }

    fn fetch_range(&self, partition: &Partition, start: Position, end: Position) -> Result<Vec<Record>> {
        Ok(self.fetch_records(&[Split::new(partition.clone(), start, end)], 1000)?.concat())
    }

    fn fetch_records(&self, splits: &[Split], max_rows: usize) -> Result<Vec<Vec<Record>>> {
        let (records, losses) = self.fetch(splits, max_rows)?;
        assert_eq!(losses, [], "{splits:?}: a gap is not a loss");
        Ok(records)
    }

    /// Returns the messages of each split, and the losses.
    fn fetch(&self, splits: &[Split], max_rows: usize) -> Result<(Vec<Vec<Record>>, Vec<Loss>)> {
        let mut fetcher = self.broker.clone().fetch(splits, &self.stop)?;
        let options = FetchOptions { max_rows, includes_headers: true, ..FetchOptions::default() };
        let mut builder = RawBatchBuilder::new(splits.to_vec(), options);
        let mut records = vec![Vec::new(); splits.len()];
        let mut losses = Vec::new();
        let start_time = Instant::now();
        while let Some(split) = builder.find_unfinished_split() {
            if start_time.elapsed() > FETCH_TIMEOUT {
                bail!(Connection, "{:?} was not fetched to its end: {:?}", splits[split], fetcher.last_error());
            }
            if let Some(loss) = fetcher.fill(&mut builder, &self.stop)? {
                builder.advance_split(loss.split, loss.resume);
                losses.push(loss);
            }
            let batch = builder.finish();
            assert!(batch.len() <= 8 * max_rows, "a batch ends at the hard limit");
            assert_eq!([batch.keys.len(), batch.values.len()], [batch.len(); 2], "each row has a key and a value");
            for (row, &split) in batch.split_indexes.iter().enumerate() {
                records[split as usize].push((batch.positions[row], get_message(&batch, row)));
            }
        }
        Ok((records, losses))
    }
}

fn get_message(batch: &RawBatch, row: usize) -> Message {
    let get_bytes = |array: &BinaryArray, index| array.is_valid(index).then(|| array.value(index).to_vec());
    let get_header_index = |row: usize| batch.header_offsets[row].unsigned_abs() as usize;
    let mut headers = Vec::new();
    for index in get_header_index(row)..get_header_index(row + 1) {
        let name = String::from_utf8_lossy(batch.header_names.value(index)).into_owned();
        headers.push((name, get_bytes(&batch.header_values, index)));
    }
    Message {
        key: batch.keys.payload(row).map(<[u8]>::to_vec),
        value: batch.values.payload(row).map(<[u8]>::to_vec),
        timestamp: batch.timestamps[row],
        headers,
        schema_version: None,
    }
}
