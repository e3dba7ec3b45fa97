//! The schema registry as a schema store, and its options.

pub(crate) mod apicurio;
#[cfg(feature = "glue")]
pub(crate) mod glue;
mod options;
mod store;
mod vendor_store;

use colstream_registry as registry;
pub(crate) use options::{create_client, take_client, take_config, take_is_id_in_header, take_strategy};
pub(crate) use store::RegistryStore;

use crate::{Error, ErrorKind};

/// Adds the remedy in terms of options, which the client does not know.
pub(crate) fn convert_error(error: registry::Error) -> Error {
    let (kind, hint) = match error.kind() {
        registry::ErrorKind::Config => (ErrorKind::InvalidOption, None),
        registry::ErrorKind::Denied => (ErrorKind::PermissionDenied, None),
        registry::ErrorKind::Cancelled => (ErrorKind::Stopped, None),
        registry::ErrorKind::Schema => (ErrorKind::Schema, None),
        registry::ErrorKind::NotRegistered => {
            (ErrorKind::Schema, Some("`auto.register.schemas` is false, so register it first".to_owned()))
        }
        registry::ErrorKind::UnsupportedRule => (
            ErrorKind::Schema,
            Some(format!("set `ignoreRules={}` to proceed without it", error.rule_names().join(","))),
        ),
        registry::ErrorKind::UnexpectedResponse => {
            (ErrorKind::Connection, Some("check `schema.registry.url`".to_owned()))
        }
        _ => (ErrorKind::Connection, None),
    };
    let converted = Error::from_source(kind, error);
    match hint {
        Some(hint) => converted.with_hint(hint),
        None => converted,
    }
}
