#![doc = include_str!("../README.md")]

mod apicurio;
mod cache;
mod client;
mod config;
mod definition;
mod error;
#[cfg(feature = "glue")]
mod glue;
mod id;
mod registrar;
mod resolver;
mod rules;
mod subject;

pub use apicurio::{ApicurioClient, ApicurioId, ArtifactVersion};
pub use cache::ResolvedSchema;
pub use client::{Reference, RegisteredSchema, RegistryClient};
pub use colstream_schema as schema;
pub use colstream_transport as transport;
pub use config::RegistryConfig;
pub use definition::ParsedSchema;
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "glue")]
pub use glue::{GlueClient, GlueConfig, GlueVersion};
pub use id::{SchemaId, SchemaKey, Scope};
pub use registrar::{LatestVersion, RegistrarConfig, SchemaRegistrar};
pub use resolver::{ReadTarget, SubjectResolver};
pub use subject::SubjectNameStrategy;
