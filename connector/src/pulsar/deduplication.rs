//! Numbers copied messages by their source positions, so that a broker that deduplicates drops those that a restart sends again.
//!
//! Partitions interleave differently in each run, so each source partition has its own producer name. A Pulsar position does
//! not fit in a sequence id, so each ledger has its own too.

use std::{collections::HashMap, ops::Range};

use arrow_array::{
    RecordBatch,
    cast::AsArray,
    types::{Int32Type, Int64Type},
};
use colstream_engine::{Partition, Result, bail};
use colstream_pulsar::{BlockingClient, InFlightLimiter, TopicProducer, transport::Cancellation, wire::MessageId};
use colstream_schema::pulsar;

use super::{convert_error, parse_partition};

/// The default of the broker's `brokerDeduplicationMaxNumberOfProducers`.
const MAX_PRODUCERS: usize = 10_000;
/// An entry of 5 MB has fewer than 2^24 messages.
const BATCH_INDEX_BITS: u32 = 24;

/// Consecutive rows of one source partition and ledger.
pub(super) struct Run {
    partition: Partition,
    ledger: i64,
    pub(super) rows: Range<usize>,
    pub(super) sequence_ids: Vec<u64>,
}

pub(super) struct Deduplicator {
    stream_id: String,
    /// The producer of each source partition, and the ledger that it is for.
    producers: HashMap<Partition, (i64, TopicProducer)>,
    /// The runs of the rows that were prepared last.
    pub(super) runs: Vec<Run>,
    /// It is part of each name, because another count routes a key to a partition that has other sequence ids.
    partition_count: Option<u32>,
    is_verified: bool,
}

impl Deduplicator {
    pub(super) fn new(stream_id: String) -> Self {
        Self { stream_id, producers: HashMap::new(), runs: Vec::new(), partition_count: None, is_verified: false }
    }

    /// Sets [`Self::runs`] from the metadata columns of `rows`.
    pub(super) fn prepare(&mut self, rows: &RecordBatch) -> Result<()> {
        let column = |name| rows.column_by_name(name);
        let Some(topics) = column(pulsar::TOPIC).and_then(|column| column.as_string_opt::<i32>()) else {
            bail!(Internal, "the copied rows have no `__topic`")
        };
        let indexes = column(pulsar::PARTITION).and_then(|column| column.as_primitive_opt::<Int32Type>());
        let offsets = column(pulsar::OFFSET).and_then(|column| column.as_primitive_opt::<Int64Type>());
        let ids = column(pulsar::MESSAGE_ID).and_then(|column| column.as_binary_opt::<i32>());
        self.runs.clear();
        let mut previous = None;
        for row in 0..rows.num_rows() {
            let (ledger, sequence_id) = match (offsets, ids) {
                (Some(offsets), _) => (0, offsets.value(row).unsigned_abs()),
                (None, Some(ids)) => {
                    let id = MessageId::parse(ids.value(row)).map_err(convert_error)?;
                    let index = u64::from(id.batch_index.max(0).unsigned_abs());
                    (id.entry.ledger, id.entry.entry.unsigned_abs() << BATCH_INDEX_BITS | index)
                }
                (None, None) => bail!(
                    Internal,
                    "a sequence id needs the column `__offset` or `__messageId`, and the rows have neither"
                ),
            };
            let current = (topics.value(row), indexes.map(|indexes| indexes.value(row)), ledger);
            if previous.replace(current) != Some(current) {
                let partition = match current {
                    (topic, Some(index), _) => Partition::new(topic, index),
                    (name, None, _) => parse_partition(name)?,
                };
                self.runs.push(Run { partition, ledger, rows: row..row, sequence_ids: Vec::new() });
            }
            if let Some(run) = self.runs.last_mut() {
                run.rows.end = row + 1;
                run.sequence_ids.push(sequence_id);
            }
        }
        Ok(())
    }

    /// Returns the producer of `run`, with the topic and the schema of `template`.
    pub(super) fn get_producer(
        &mut self,
        run: &Run,
        template: &TopicProducer,
        (client, limiter): (&BlockingClient, &InFlightLimiter),
        cancellation: &Cancellation,
    ) -> Result<&mut TopicProducer> {
        let is_outdated =
            |(ledger, producer): &(i64, TopicProducer)| *ledger != run.ledger || producer.schema() != template.schema();
        if self.producers.get(&run.partition).is_some_and(is_outdated) {
            // Its messages are stored first, which preserves their order.
            client.flush(limiter, cancellation).map_err(convert_error)?;
            self.producers.remove(&run.partition);
        }
        let partition_count = match self.partition_count {
            Some(count) => count,
            None => *self
                .partition_count
                .insert(template.fetch_partition_count(client, cancellation).map_err(convert_error)?),
        };
        if self.producers.len() * partition_count.max(1) as usize > MAX_PRODUCERS {
            bail!(
                InvalidOption,
                "the copy needs a producer for each pair of a source and a target partition, and has over {MAX_PRODUCERS}; \
                 divide it into jobs with `partitions`"
            );
        }
        let entry = self.producers.entry(run.partition.clone()).or_insert_with(|| {
            let name = format!(
                "colstream-{}-{partition_count}-{}-{}",
                self.stream_id,
                run.partition.qualified_name(),
                run.ledger
            );
            (
                run.ledger,
                template.create_deduplicated(name, partition_count, run.partition.index.unsigned_abs() as usize),
            )
        });
        Ok(&mut entry.1)
    }

    /// After the first flush, attaches again under a name that has sent messages: only a broker that deduplicates remembers it.
    pub(super) fn verify(&mut self, client: &BlockingClient, cancellation: &Cancellation) -> Result<()> {
        let Some((_, producer)) = self.producers.values_mut().next().filter(|_| !self.is_verified) else {
            return Ok(());
        };
        producer.reattach(client, cancellation).map_err(convert_error)?;
        if producer.has_sequence_id() {
            tracing::info!("the target deduplicates, so the copy is exactly once");
        } else {
            tracing::warn!(
                "the target does not deduplicate, so the copy is at least once and a crash may repeat messages; \
                 enable it with `pulsar-admin namespaces set-deduplication --enable`"
            );
        }
        self.is_verified = true;
        Ok(())
    }
}
