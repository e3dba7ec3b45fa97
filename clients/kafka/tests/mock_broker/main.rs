//! Tests the client through its public API, against a mock cluster that injects faults.

mod broker;
mod connections;
mod fetch;
mod offsets;
mod produce;
mod simulation;
mod support;
mod transactions;
mod wait_for_records;
