//! The `rdkafka` crate as a peer, on one partition.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::{contender::Contender, workload::Workload};

const TIMEOUT: Duration = Duration::from_mins(1);
/// The fetch size in MiB and `queued.min.messages` of each contender.
const TUNINGS: [(usize, usize); 3] = [(1, 20_000), (2, 8000), (4, 100_000)];

pub(crate) fn create_readers<'a>(
    workload: &'a Workload,
    servers: &str,
    topic: &'a str,
    count: usize,
) -> impl Iterator<Item = Contender<'a>> {
    TUNINGS.into_iter().map(move |(megabytes, queued_count)| {
        let bytes = (megabytes << 20).to_string();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", servers).set("group.id", "colstream-race");
        config.set("check.crcs", "true").set("fetch.queue.backoff.ms", "1").set("fetch.wait.max.ms", "10");
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("fetch.message.max.bytes", &bytes).set("fetch.max.bytes", bytes);
        config.set("queued.min.messages", queued_count.to_string());
        Contender::new(format!("rdkafka poll into arrow-avro, {megabytes} MB, {queued_count} queued"), move || {
            workload.feed_arrow_avro(|callback| poll_messages(&config, topic, count, callback))
        })
    })
}

pub(crate) fn create_writer<'a>(workload: &'a Workload, servers: &str, topic: &'a str, count: usize) -> Contender<'a> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", servers)
        .set("enable.idempotence", "true")
        .set("delivery.report.only.error", "true");
    Contender::new("rdkafka, ready bytes", move || {
        let producer: BaseProducer = config.create()?;
        for payload in workload.iterate_payloads(count) {
            let mut record = BaseRecord::<[u8], _>::to(topic).payload(payload);
            while let Err((error, unsent)) = producer.send(record) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                    return Err(error.into());
                }
                record = unsent;
                // No event signals space in the queue, as successful deliveries are not reported.
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        // One long `flush` would check the queue only every 100 ms.
        while producer.flush(Duration::from_millis(1)).is_err() {}
        Ok(count)
    })
}

fn poll_messages(config: &ClientConfig, topic: &str, count: usize, callback: &mut dyn FnMut(&[u8])) -> Result<()> {
    let consumer: BaseConsumer = config.create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, 0, Offset::Offset(0))?;
    consumer.assign(&partitions)?;
    for _ in 0..count {
        let message = consumer.poll(TIMEOUT).with_context(|| format!("poll timed out after {TIMEOUT:?}"))??;
        callback(message.payload().unwrap_or_default());
    }
    // Closing a consumer that has a group sleeps for 100 ms, which is excluded from the timing.
    std::thread::spawn(move || drop(consumer));
    Ok(())
}
