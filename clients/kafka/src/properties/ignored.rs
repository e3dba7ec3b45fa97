//! Known properties that have no effect. Each list is in the syntax of [`Options::take_matching`].

use super::Options;
use crate::Role;

const JAVA_ONLY: &str = "auto.include.jmx.reporter bootstrap.resolve.timeout.ms buffer.memory.allocation.strategy
    config.providers config.providers.* confluent.monitoring.interceptor.* internal.auto.downgrade.txn.commit
    internal.leave.group.on.close internal.throw.on.fetch.stable.offset.unsupported metadata.cluster.check.enable
    metadata.max.idle.ms metric.reporters metrics.context.* metrics.num.samples metrics.recording.level
    metrics.sample.window.ms partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms
    partitioner.rack.aware security.providers socket.connection.setup.timeout.max.ms";

const LIBRDKAFKA_ONLY: &str = "api.version.fallback.ms api.version.request api.version.request.timeout.ms
    batch.num.messages broker.address.family broker.address.ttl broker.version.fallback builtin.features
    client.software.name client.software.version consume.callback.max.messages debug delivery.report.only.error
    enable.auto.offset.store enable.gapless.guarantee enable.partition.eof enable.random.seed enable.sparse.connections
    enable_sasl_queue enabled_events fetch.error.backoff.ms fetch.queue.backoff.ms internal.termination.signal
    log.connection.close log.queue log.thread.name log_level message.copy.max.bytes metadata.request.timeout.ms
    offset.store.method offset.store.path offset.store.sync.interval.ms produce.offset.report
    queue.buffering.backpressure.threshold queue.buffering.max.messages queued.max.messages.kbytes queued.min.messages
    reconnect.backoff.jitter.ms socket.blocking.max.ms socket.keepalive.enable socket.max.fails socket.nagle.disable
    statistics.interval.ms sticky.partitioning.linger.ms topic.metadata.propagation.max.ms
    topic.metadata.refresh.fast.cnt topic.metadata.refresh.fast.interval.ms topic.metadata.refresh.sparse";

const GROUP_MEMBERSHIP: &str = "auto.commit.interval.ms coordinator.query.interval.ms group.id group.instance.id
    group.protocol group.protocol.type group.remote.assignor heartbeat.interval.ms max.poll.interval.ms
    partition.assignment.strategy session.timeout.ms share.acknowledgement.mode share.acquire.mode";

const TUNING: &str = "client.dns.lookup client.rack compression.gzip.level compression.level compression.lz4.level
    compression.zstd.level enable.metrics.push fetch.max.wait.ms fetch.min.bytes fetch.wait.max.ms max.poll.records
    metadata.recovery.rebootstrap.trigger.ms metadata.recovery.strategy reconnect.backoff.max.ms reconnect.backoff.ms
    transaction.timeout.ms";

const CONSUMER_ONLY: &str = "auto.commit.enable auto.offset.reset check.crcs enable.auto.commit exclude.internal.topics
    fetch.max.bytes fetch.message.max.bytes isolation.level key.deserializer max.partition.fetch.bytes
    value.deserializer";

const PRODUCER_ONLY: &str = "acks batch.size buffer.memory compression.codec compression.type delivery.timeout.ms
    enable.idempotence key.serializer linger.ms max.block.ms max.in.flight max.in.flight.requests.per.connection
    max.request.size message.max.bytes message.send.max.retries message.timeout.ms metadata.max.age.ms partitioner
    partitioner.class partitioner.ignore.keys queue.buffering.max.kbytes queue.buffering.max.ms queuing.strategy
    request.required.acks retries topic.metadata.refresh.interval.ms transaction.two.phase.commit.enable
    value.serializer";

const LOGIN_TUNING: &str = "sasl.kerberos.min.time.before.relogin
    sasl.kerberos.ticket.renew.jitter sasl.kerberos.ticket.renew.window.factor sasl.login.connect.timeout.ms
    sasl.login.read.timeout.ms sasl.login.refresh.buffer.seconds sasl.login.refresh.min.period.seconds
    sasl.login.refresh.window.factor sasl.login.refresh.window.jitter sasl.login.retry.backoff.max.ms
    sasl.login.retry.backoff.ms";

const TOKEN_VALIDATION: &str = "sasl.oauthbearer.allow.unverified.audience sasl.oauthbearer.allow.unverified.issuer
    sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.expected.audience sasl.oauthbearer.expected.issuer
    sasl.oauthbearer.jwks.endpoint.refresh.ms sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms
    sasl.oauthbearer.jwks.endpoint.retry.backoff.ms sasl.oauthbearer.jwks.endpoint.url
    sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name";

/// The selected mechanism has already taken those that it uses.
const MECHANISM_SPECIFIC: &str = "enable.sasl.oauthbearer.unsecure.jwt https.ca.location https.ca.pem
    sasl.client.callback.handler.class sasl.jaas.config sasl.kerberos.keytab sasl.kerberos.principal
    sasl.kerberos.service.name sasl.login.callback.handler.class sasl.login.class sasl.mechanism sasl.mechanisms
    sasl.oauthbearer.assertion.* sasl.oauthbearer.client.credentials.client.id
    sasl.oauthbearer.client.credentials.client.secret sasl.oauthbearer.client.id sasl.oauthbearer.client.secret
    sasl.oauthbearer.config sasl.oauthbearer.extensions sasl.oauthbearer.grant.type sasl.oauthbearer.header.urlencode
    sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.jwt.validator.class
    sasl.oauthbearer.metadata.authentication.type sasl.oauthbearer.method sasl.oauthbearer.scope
    sasl.oauthbearer.token.endpoint.url sasl.password sasl.username";

/// Takes and logs the known properties that nothing has applied.
pub(super) fn ignore_remaining(properties: &mut Options, role: Role) {
    ignore_java_only(properties, JAVA_ONLY);
    let other_role = match role {
        Role::Consumer => (PRODUCER_ONLY, "applies only to writes"),
        Role::Producer => (CONSUMER_ONLY, "applies only to reads"),
    };
    for (patterns, reason) in [
        other_role,
        (LIBRDKAFKA_ONLY, "applies only to librdkafka"),
        (GROUP_MEMBERSHIP, "applies only to members of a consumer group"),
        (TUNING, "is only tuning"),
        (LOGIN_TUNING, "only tunes the renewal of credentials"),
        ("sasl.kerberos.kinit.cmd", "is a command that is not run"),
        (TOKEN_VALIDATION, "applies only to brokers"),
        (MECHANISM_SPECIFIC, "is not used by the configured authentication"),
    ] {
        ignore_matching(properties, patterns, reason);
    }
}

/// Takes and logs the properties that match `patterns`, as in [`Options::take_matching`].
pub fn ignore_java_only(properties: &mut Options, patterns: &'static str) {
    ignore_matching(properties, patterns, "applies only to the Java client");
}

fn ignore_matching(properties: &mut Options, patterns: &'static str, reason: &str) {
    for name in properties.take_matching(patterns) {
        tracing::info!("option {} {reason} and has no effect", properties.quote_name(&name));
    }
}
