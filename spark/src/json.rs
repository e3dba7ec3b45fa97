//! The JSON text that passes between Spark's driver and its executors.

use colstream::{Error, ErrorKind, Result};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_else(|_| unreachable!("every map key is a string"))
}

pub(crate) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    // A Spark type nests three JSON levels for each struct, and the limits of our schemas and of Spark's bound its depth.
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    T::deserialize(&mut deserializer).map_err(|error| {
        Error::from_source(ErrorKind::InvalidOption, error)
            .with_context("cannot parse the driver's plan")
            .with_hint("install the same version of colstream on the driver and the executors")
    })
}
