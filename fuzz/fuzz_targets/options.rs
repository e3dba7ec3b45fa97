//! Parses source options: JSON offsets, times, patterns, JAAS and Pulsar's authentication parameters.

#![no_main]

use std::{net::TcpListener, sync::LazyLock};

use colstream::Source;

/// None of these options specifies a host or a file.
const NAMES: &str = "topic topics topicsPattern subscribePattern assign startingOffsets endingOffsets startingTime endingTime
    startingTimestamp startingOffsetsByTimestamp endingOffsetsByTimestamp since until maxClockSkew last limit columns
    maxBytesPerTrigger maxOffsetsPerTrigger minOffsetsPerTrigger maxTriggerDelay minPartitions pollTimeoutMs batchRows batchBytes
    valueFormat valueSchema readerSchema subscriptionPrefix kafka.sasl.jaas.config kafka.sasl.mechanism
    kafka.security.protocol kafka.max.poll.records pulsar.client.authParams
    pulsar.client.operationTimeoutMs pulsar.client.memoryLimitBytes";

/// Opening a source does not connect. If it did, it would reach only this loopback port, which never responds.
static UNRESPONSIVE_LISTENER: LazyLock<TcpListener> = LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());

// The first line selects the broker and the authentication plugin. Each other line is `name=value`.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((selector, lines)) = text.split_once('\n').filter(|_| !text.to_lowercase().contains("file")) else {
        return;
    };
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    let mut options: Vec<_> = pairs.filter(|(name, _)| NAMES.split_whitespace().any(|known| known == *name)).collect();
    let plugins = [("token", "AuthenticationToken"), ("basic", "AuthenticationBasic")];
    options.extend(
        plugins
            .iter()
            .filter(|plugin| selector.contains(plugin.0))
            .map(|plugin| ("pulsar.client.authPluginClassName", plugin.1)),
    );
    let url = format!(
        "{}://{}",
        if selector.contains("kafka") { "kafka" } else { "pulsar" },
        UNRESPONSIVE_LISTENER.local_addr().unwrap()
    );
    drop(Source::builder(&url).with_options(options).open());
});
