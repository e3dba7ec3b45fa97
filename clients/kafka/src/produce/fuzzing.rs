//! Replaces the appender and the sender of a [`ProduceState`] in the fuzz target.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use kafka_protocol::messages::ProduceResponse;

use super::{
    request::ProducePlan,
    state::{ProduceState, TopicState},
};
use crate::{
    ClientConfig, Result,
    fuzzing::TOPIC,
    net::{MetadataCache, TopicMetadata},
    records::Sequence,
};

const RECORDS_PER_BATCH: u64 = 3;

pub(crate) struct ProduceSession {
    state: ProduceState,
    config: ClientConfig,
    plans: VecDeque<ProducePlan>,
    appended_count: u64,
}

impl ProduceSession {
    pub(crate) fn new(topic: &TopicMetadata, config: ClientConfig, now: Instant) -> Self {
        let mut state = ProduceState::default();
        state.topics.push(TopicState::new(TOPIC, topic, config.produce.batch_bytes, now));
        state.identity =
            Some(Sequence { producer_id: 1, producer_epoch: 0, base_sequence: 0, is_transactional: false });
        state.is_draining = true;
        Self { state, config, plans: VecDeque::new(), appended_count: 0 }
    }

    pub(crate) fn apply_produce(
        &mut self,
        result: &Result<ProduceResponse>,
        metadata: &mut MetadataCache,
        now: Instant,
    ) {
        // With two requests for each response, several are in flight.
        for _ in 0..2 {
            self.append_batches(now);
            self.plans.extend(self.state.plan_requests(metadata, &self.config, now).requests);
        }
        let Some(plan) = self.plans.pop_front() else { return };
        self.state.apply_response(&plan, result, metadata, &self.config, now);
        let queued_bytes: usize = self.state.iterate_queues().map(|queue| queue.count_bytes()).sum();
        assert_eq!(self.state.buffered_bytes, queued_bytes);
        assert!(self.state.acknowledged_count <= self.appended_count, "a record was acknowledged twice");
    }

    pub(crate) fn apply_metadata(&mut self, result: &Result<Arc<TopicMetadata>>, now: Instant) {
        if let Err(error) = self.state.topics[0].apply_metadata(result, now) {
            self.state.fail(error);
        }
    }

    /// Appends a batch to each partition whose batches have all been sent.
    fn append_batches(&mut self, now: Instant) {
        for queue in self.state.topics[0].partitions.iter_mut().filter(|queue| queue.unsealed.is_empty()) {
            queue.start_batch(0, now);
            let builder = &mut queue.unsealed[0].builder;
            for _ in 0..RECORDS_PER_BATCH {
                builder.append(0, None, Some(b"value"), &[]);
            }
            self.state.buffered_bytes += builder.size();
            self.appended_count += RECORDS_PER_BATCH;
        }
    }
}
