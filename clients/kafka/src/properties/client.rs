//! The properties of connections, fetches and writes. Where the clients' names differ, librdkafka's has precedence.

use std::time::Duration;

use super::{
    Options,
    values::{
        assign, take_boolean, take_duration, take_integer, take_keyword, take_size, take_string, take_time_limit,
    },
};
use crate::{
    Acks, ClientConfig, Compression, FetchConfig, IsolationLevel, Partitioner, ProduceConfig, Result, error::fail,
};

const PARTITIONERS: [(&str, Partitioner); 7] = [
    ("murmur2_random", Partitioner::Murmur2Random),
    ("murmur2", Partitioner::Murmur2),
    ("consistent_random", Partitioner::ConsistentRandom),
    ("consistent", Partitioner::Consistent),
    ("fnv1a_random", Partitioner::Fnv1aRandom),
    ("fnv1a", Partitioner::Fnv1a),
    ("random", Partitioner::Random),
];
const PARTITIONER_CLASSES: [(&str, Partitioner); 3] = [
    ("DefaultPartitioner", Partitioner::Murmur2Random),
    ("RoundRobinPartitioner", Partitioner::Random),
    ("UniformStickyPartitioner", Partitioner::Random),
];

/// With a timeout of zero every request would fail, and with a backoff of zero a retry loop would spin.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

pub(super) fn take_connection(properties: &mut Options, config: &mut ClientConfig) -> Result<()> {
    for (name, field) in [("bootstrap.servers", &mut config.bootstrap_servers), ("client.id", &mut config.client_id)] {
        assign(field, take_string(properties, name).map(|value| value.trim().to_owned()));
    }
    for (names, field) in [
        ("default.api.timeout.ms", &mut config.retry_timeout),
        ("socket.timeout.ms request.timeout.ms", &mut config.request_timeout),
        ("socket.connection.setup.timeout.ms", &mut config.connect_timeout),
        ("retry.backoff.ms", &mut config.backoff.initial_backoff),
    ] {
        assign(field, take_duration(properties, names)?.map(|duration| duration.max(MIN_INTERVAL)));
    }
    let backoff = &mut config.backoff;
    backoff.max_backoff = match take_duration(properties, "retry.backoff.max.ms")? {
        Some(max_backoff) => max_backoff.max(MIN_INTERVAL),
        None => backoff.max_backoff.max(backoff.initial_backoff),
    };
    backoff.initial_backoff = backoff.initial_backoff.min(backoff.max_backoff);
    assign(&mut config.max_idle_time, take_time_limit(properties, "connections.max.idle.ms")?);
    for (names, field) in [
        ("socket.send.buffer.bytes send.buffer.bytes", &mut config.send_buffer_bytes),
        ("socket.receive.buffer.bytes receive.buffer.bytes", &mut config.receive_buffer_bytes),
    ] {
        if let Some(bytes) = take_integer(properties, names, -1)? {
            // Java's -1 and librdkafka's 0 both select the system's default.
            *field = u32::try_from(bytes.min(i32::MAX.into())).ok().filter(|&bytes| bytes > 0);
        }
    }
    Ok(())
}

pub(super) fn take_fetch(properties: &mut Options, config: &mut FetchConfig) -> Result<()> {
    let levels =
        [("read_committed", IsolationLevel::ReadCommitted), ("read_uncommitted", IsolationLevel::ReadUncommitted)];
    assign(&mut config.isolation_level, take_keyword(properties, "isolation.level", &levels)?);
    assign(&mut config.verifies_checksums, take_boolean(properties, "check.crcs")?);
    if let Some(bytes) = take_size(properties, "max.partition.fetch.bytes fetch.message.max.bytes")? {
        config.max_partition_bytes = bytes;
        config.max_bytes = config.max_bytes.max(bytes);
    }
    assign(&mut config.max_bytes, take_size(properties, "fetch.max.bytes")?);
    Ok(())
}

/// Keeps a full fetch response, with its metadata, within the limit on a response.
pub(super) fn take_receive_limit(properties: &mut Options, config: &mut FetchConfig) -> Result<()> {
    let limit = take_size(properties, "receive.message.max.bytes")?;
    let default_limit = config.max_receive_bytes.max(config.max_bytes.saturating_mul(2));
    config.max_receive_bytes = limit.unwrap_or(default_limit).min(FetchConfig::MAX_RECEIVE_BYTES);
    config.max_bytes = config.max_bytes.min(config.max_receive_bytes.div_ceil(2));
    Ok(())
}

pub(super) fn take_produce(properties: &mut Options, config: &mut ProduceConfig) -> Result<()> {
    for (names, field) in [
        ("batch.size", &mut config.batch_bytes),
        ("message.max.bytes max.request.size", &mut config.max_request_bytes),
        ("buffer.memory", &mut config.buffer_bytes),
        ("max.in.flight max.in.flight.requests.per.connection", &mut config.max_in_flight),
    ] {
        assign(field, take_size(properties, names)?);
    }
    if let Some(kibibytes) = take_size(properties, "queue.buffering.max.kbytes")? {
        config.buffer_bytes = kibibytes.saturating_mul(1024);
    }
    assign(&mut config.linger, take_duration(properties, "queue.buffering.max.ms linger.ms")?);
    config.max_block_time = take_duration(properties, "max.block.ms")?.or(config.max_block_time);
    assign(&mut config.delivery_timeout, take_time_limit(properties, "message.timeout.ms delivery.timeout.ms")?);
    assign(&mut config.metadata_max_age, take_duration(properties, "metadata.max.age.ms")?);
    assign(&mut config.metadata_max_age, take_time_limit(properties, "topic.metadata.refresh.interval.ms")?);
    assign(&mut config.creates_topics, take_boolean(properties, "allow.auto.create.topics")?);
    if let Some(transaction) = &mut config.transaction {
        assign(&mut transaction.timeout, take_duration(properties, "transaction.timeout.ms")?);
    }
    take_delivery_guarantee(properties, config)?;
    take_partitioner(properties, config)?;
    take_compression(properties, config)
}

fn take_delivery_guarantee(properties: &mut Options, config: &mut ProduceConfig) -> Result<()> {
    let choices = [("all", Some(Acks::All)), ("-1", Some(Acks::All)), ("1", Some(Acks::Leader)), ("0", None)];
    if let Some(acks) = take_keyword(properties, "request.required.acks acks", &choices)? {
        let Some(acks) = acks else {
            fail!(
                Config,
                "`kafka.acks` cannot be 0: a write succeeds only once the broker has acknowledged every row; use `all` or 1"
            );
        };
        config.acks = acks;
    }
    if let Some(retry_count) = take_integer(properties, "message.send.max.retries retries", 0)? {
        config.max_retries = retry_count.try_into().unwrap_or(u32::MAX);
    }
    // As in Java, a conflicting setting disables idempotence, unless it is enabled explicitly.
    config.is_idempotent =
        take_boolean(properties, "enable.idempotence")?.unwrap_or(config.is_idempotent && config.allows_idempotence());
    Ok(())
}

fn take_partitioner(properties: &mut Options, config: &mut ProduceConfig) -> Result<()> {
    assign(&mut config.partitioner, take_keyword(properties, "partitioner.class", &PARTITIONER_CLASSES)?);
    if take_boolean(properties, "partitioner.ignore.keys")? == Some(true) {
        config.partitioner = Partitioner::Random;
    }
    assign(&mut config.partitioner, take_keyword(properties, "partitioner", &PARTITIONERS)?);
    Ok(())
}

/// The levels of other codecs are not taken, so that they are logged.
fn take_compression(properties: &mut Options, config: &mut ProduceConfig) -> Result<()> {
    if properties.get("compression.codec").is_some_and(|codec| codec.trim() == "inherit") {
        properties.take("compression.codec");
    }
    let codec = take_keyword(properties, "compression.codec compression.type", &Compression::NAMES)?;
    assign(&mut config.compression, codec);
    let java_level = match config.compression {
        Compression::Gzip => take_integer(properties, "compression.gzip.level", -1)?.filter(|&level| level != -1),
        Compression::Zstd => take_integer(properties, "compression.zstd.level", i32::MIN.into())?,
        Compression::None | Compression::Snappy | Compression::Lz4 => return Ok(()),
    };
    // librdkafka's -1 selects the codec's default.
    let level = take_integer(properties, "compression.level", -1)?.filter(|&level| level != -1).or(java_level);
    if let Some(level) = level {
        config.compression_level = Some(level.try_into().unwrap_or(i32::MAX));
    }
    Ok(())
}
