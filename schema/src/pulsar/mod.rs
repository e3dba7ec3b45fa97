//! Pulsar's `SchemaInfo` and admin API JSON, and the metadata columns of both brokers.

mod admin;
mod info;
mod rows;
mod topics;

pub(crate) use admin::is_admin_json;
pub use info::{SchemaInfo, SchemaType};
pub use rows::*;
pub use topics::schema_for_topics;
