//! The task that passes ready batches to the pipelines, and requests what they wait for.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Instant,
};

use super::{Shared, pipeline::run_pipeline, request::ProducePlan, state::Work, transaction};
use crate::{Compression, net::TopicCreation};

pub(super) async fn run_sender(shared: Arc<Shared>) {
    let mut pipelines = HashMap::new();
    let config = &shared.cluster.config;
    loop {
        let Work { requests, wakeup_time, .. } = {
            let mut state = shared.state.lock();
            let work = state.plan_requests(&shared.cluster.metadata.lock(), config, Instant::now());
            if state.error.is_some() {
                shared.has_progressed.notify_all();
            }
            if state.topics.iter().any(|topic| topic.is_stale) {
                shared.needs_metadata.notify_one();
            }
            if !work.partitions_to_add.is_empty() && !state.is_adding_partitions {
                state.is_adding_partitions = true;
                tokio::spawn(transaction::add_partitions(shared.clone(), work.partitions_to_add.clone()));
            }
            work
        };
        let is_idle = requests.is_empty();
        for plan in requests {
            if config.produce.compression != Compression::None {
                start_compression(&plan);
            }
            let pipeline = pipelines.entry(plan.node_id).or_insert_with(|| {
                let (sender, receiver) = flume::unbounded();
                tokio::spawn(run_pipeline(shared.clone(), plan.node_id, receiver));
                sender
            });
            _ = pipeline.send(plan);
        }
        match wakeup_time {
            _ if !is_idle => {}
            Some(time) => _ = tokio::time::timeout_at(time.into(), shared.has_work.notified()).await,
            None => shared.has_work.notified().await,
        }
    }
}

/// Lets idle threads compress the batches before their pipeline reaches them.
fn start_compression(plan: &ProducePlan) {
    let batches: Vec<_> = plan.entries.iter().map(|entry| entry.batch.clone()).collect();
    tokio::spawn(async move {
        for batch in batches {
            LazyLock::force(&batch);
        }
    });
}

/// Refreshes the metadata of the topics that are marked as stale, with a backoff while that recurs.
pub(super) async fn run_metadata_refresher(shared: Arc<Shared>) {
    let cluster = &shared.cluster;
    let mut attempt_count = 0_u32;
    let mut last_acknowledged_count = 0;
    loop {
        shared.needs_metadata.notified().await;
        let mut stale_topics = Vec::new();
        for (index, topic) in shared.state.lock().topics.iter_mut().enumerate() {
            if std::mem::take(&mut topic.is_stale) {
                stale_topics.push((index, topic.name.clone()));
            }
        }
        let names: Vec<_> = stale_topics.iter().map(|(_, name)| &**name).collect();
        cluster.forget_preferred_node();
        let result = cluster.refresh_metadata(Some(&names), TopicCreation::Disabled).await;
        let acknowledged_count = shared.update(|state| {
            match &result {
                Ok(topics) => {
                    for (index, name) in &stale_topics {
                        if let Err(error) = state.topics[*index].apply_metadata(&topics[&**name], Instant::now()) {
                            state.fail(error);
                        }
                    }
                }
                Err(error) if error.is_transient() => state.last_retried_error = Some(error.clone()),
                Err(error) => state.fail(error.clone()),
            }
            state.acknowledged_count
        });
        attempt_count = if acknowledged_count == last_acknowledged_count { attempt_count.saturating_add(1) } else { 1 };
        last_acknowledged_count = acknowledged_count;
        tokio::time::sleep(cluster.config.backoff.get_backoff(attempt_count)).await;
    }
}
