//! Producers: routing, batching, chunking, back pressure, and resending without duplicates.

mod batcher;
mod limiter;
mod link;
mod producer;
mod read_back;
mod routing;
mod sender;
mod topic_producer;

pub use batcher::Batching;
pub use limiter::InFlightLimiter;
pub use producer::{AccessMode, Producer, ProducerOptions};
pub use routing::{Hashing, KeyEncoding, RoutingMode, RoutingOptions};
pub use topic_producer::{MessageAttributes, OutgoingMessage, SendError, TopicProducer};
