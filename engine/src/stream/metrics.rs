//! The metrics of a pipeline. They go to the program's recorder for the `metrics` crate, if it has installed one.

use std::time::SystemTime;

use colstream_schema::pulsar;
use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::{MicroBatch, Partition};

const ROWS: &str = "colstream_rows_total";
const BYTES: &str = "colstream_bytes_total";
const MALFORMED: &str = "colstream_malformed_messages_total";
const UNKNOWN: &str = "colstream_unknown_fields_total";
const RETRIES: &str = "colstream_outage_retries_total";
const LAG: &str = "colstream_lag";
const LAST_COMMIT: &str = "colstream_last_commit_timestamp_seconds";

/// The counts of an open transaction. They are published when it commits, so a retried row counts once.
#[derive(Default)]
pub(super) struct TransactionCounts {
    rows: u64,
    bytes: u64,
    malformed: u64,
    unknown: u64,
}

impl TransactionCounts {
    pub(super) fn add_batch(&mut self, batch: &MicroBatch) {
        let count_non_null = |name| {
            let columns = batch.batches().iter().filter_map(|rows| rows.column_by_name(name));
            columns.map(|column| (column.len() - column.logical_null_count()) as u64).sum::<u64>()
        };
        self.rows += batch.num_rows() as u64;
        self.bytes += batch.num_bytes();
        self.malformed += batch.dropped_count() + count_non_null(pulsar::ERROR);
        self.unknown += count_non_null(pulsar::UNKNOWN);
    }

    pub(super) fn record_commit(&self) {
        tracing::debug!("committed {} rows", self.rows);
        for (name, count) in
            [(ROWS, self.rows), (BYTES, self.bytes), (MALFORMED, self.malformed), (UNKNOWN, self.unknown)]
        {
            counter!(name).increment(count);
        }
        gauge!(LAST_COMMIT).set(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
    }
}

/// Makes the counters appear before the first commit.
pub(super) fn register_metrics() {
    for (name, description) in [
        (ROWS, "Rows committed"),
        (BYTES, "Bytes of the keys and values of the messages committed"),
        (MALFORMED, "Malformed messages, whether dropped, kept or sent to the dead letter topic"),
        (UNKNOWN, "Rows committed that have fields in __unknown"),
        (RETRIES, "Retries after the clients gave up on a server"),
    ] {
        describe_counter!(name, description);
        counter!(name).increment(0);
    }
    describe_gauge!(LAG, "Kafka offsets or Pulsar entries not yet read, or NaN if unknown");
    describe_gauge!(LAST_COMMIT, "Unix time of the last commit, or 0 before the first");
    gauge!(LAST_COMMIT).increment(0.0);
}

pub(super) fn record_retry() {
    counter!(RETRIES).increment(1);
}

#[expect(clippy::cast_precision_loss, reason = "a gauge is a double")]
pub(super) fn record_lag(lag: &[(Partition, Option<u64>)]) {
    for (partition, distance) in lag {
        let gauge = gauge!(LAG, "topic" => partition.topic.clone(), "partition" => partition.index.to_string());
        gauge.set(distance.map_or(f64::NAN, |distance| distance as f64));
    }
}
