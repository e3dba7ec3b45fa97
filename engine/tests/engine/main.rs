//! Tests the engine on the in-memory broker. No test sleeps or opens a socket.

mod cancellation;
mod change_data;
mod checkpoint_format;
mod checkpoints;
mod conformance;
mod discovery;
mod distributed;
mod errors;
mod loss;
mod pipeline;
mod ranges;
mod rate_limits;
mod scan_request;
mod schema_changes;
mod simulation;
mod subscriptions;
mod support;
mod timeouts;
mod warnings;
mod writer;
