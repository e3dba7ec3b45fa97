//! In-memory implementations of the engine's interfaces, with an injected clock and injected faults.
//!
//! ```
//! use colstream_engine::{
//!     BrokerKind, ErrorKind, Partition, Seek, Stop,
//!     testing::{Fault, MemoryBroker, Message, Operation},
//! };
//! # use colstream_engine::{Broker, Position};
//!
//! let broker = MemoryBroker::new(BrokerKind::Kafka);
//! broker.create_topic("orders", 1);
//! broker.append(&Partition::new("orders", 0), [Message::new("a"), Message::new("b")]);
//! broker.faults().inject(Operation::ResolvePositions, Fault::Error(ErrorKind::Connection));
//!
//! let resolve_end = || broker.resolve_positions(&[(Partition::new("orders", 0), Seek::Latest)], &Stop::default());
//! assert_eq!(resolve_end().unwrap_err().kind(), ErrorKind::Connection);
//! assert_eq!(resolve_end().unwrap(), [Some(Position::Offset(2))]);
//! ```

mod broker;
mod checkpoint_store;
mod clock;
pub mod conformance;
mod faults;
mod fetcher;
mod log;
mod producer;
mod schema_store;
mod sink;

pub use broker::MemoryBroker;
pub use checkpoint_store::MemoryCheckpointStore;
pub use clock::ManualClock;
pub use faults::{Fault, FaultInjector, Operation};
pub use log::Message;
pub use producer::MemoryProducer;
pub use schema_store::MemorySchemaStore;
pub use sink::MemorySink;
