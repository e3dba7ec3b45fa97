//! Converts the properties of Kafka's Java client and of librdkafka to a [`ClientConfig`].
//!
//! ```
//! use colstream_kafka::{ClientConfig, Role, properties};
//!
//! let pairs = [("security.protocol".to_owned(), "SSL".to_owned())];
//! let mut config = ClientConfig::new("localhost:9093");
//! properties::apply(properties::Options::from_properties("kafka.", pairs), Role::Consumer, &mut config)?;
//! assert!(config.tls.is_some());
//! # Ok::<(), colstream_kafka::Error>(())
//! ```

mod client;
mod ignored;
mod jaas;
mod oauth;
mod restrictions;
mod sasl;
mod security;
mod tls;
mod values;

pub use colstream_schema::Options;
use colstream_schema::SchemaError;
pub use ignored::ignore_java_only;
pub use tls::take_tls;

use crate::{ClientConfig, Error, ErrorKind, Result, Role};

/// librdkafka's topic-level properties, which it also accepts with the prefix `topic.`.
const TOPIC_LEVEL_NAMES: &str = "acks request.required.acks request.timeout.ms message.timeout.ms delivery.timeout.ms
    queuing.strategy produce.offset.report partitioner compression.codec compression.type compression.level
    auto.commit.enable enable.auto.commit auto.commit.interval.ms auto.offset.reset offset.store.path
    offset.store.sync.interval.ms offset.store.method consume.callback.max.messages";

/// Applies `properties` to `config`, and logs those that have no effect for `role`. A blank value is unset.
///
/// It fails on an unknown name, and on an unsupported setting that affects security or correctness.
pub fn apply(mut properties: Options, role: Role, config: &mut ClientConfig) -> Result<()> {
    remove_topic_prefix(&mut properties);
    restrictions::check_client(&mut properties, role)?;
    security::take_security(&mut properties, config)?;
    client::take_connection(&mut properties, config)?;
    match role {
        Role::Consumer => client::take_fetch(&mut properties, &mut config.fetch)?,
        Role::Producer => client::take_produce(&mut properties, &mut config.produce)?,
    }
    client::take_receive_limit(&mut properties, &mut config.fetch)?;
    ignored::ignore_remaining(&mut properties, role);
    Ok(properties.finish()?)
}

fn remove_topic_prefix(properties: &mut Options) {
    for name in TOPIC_LEVEL_NAMES.split_whitespace() {
        let prefixed_name = format!("topic.{name}");
        if let Some(value) = properties.get(&prefixed_name).map(str::to_owned) {
            properties.retain(|other| !other.eq_ignore_ascii_case(&prefixed_name));
            properties.set(name, value);
        }
    }
}

impl From<SchemaError> for Error {
    fn from(error: SchemaError) -> Self {
        Self::new(ErrorKind::Config, &error).with_source(error)
    }
}
