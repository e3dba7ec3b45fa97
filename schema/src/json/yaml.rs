//! Parses YAML into the JSON tree.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};

use super::Json;
use crate::{Result, SchemaError};

const MAX_DEPTH: usize = 128;

/// The parser's budget limits alias expansion.
pub(super) fn parse(text: &str) -> Result<Json> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, enforce_alias_anchor_ratio: false },
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
    };
    let tree = serde_saphyr::from_str_with_options(text, options).map(|JsonNode(json)| json);
    tree.map_err(|error| {
        SchemaError::invalid(format!("the schema is not JSON, and parsing it as YAML failed: {error}"))
            .with_source(error)
    })
}

struct JsonNode(Json);

impl<'de> Deserialize<'de> for JsonNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor).map(Self)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON-compatible value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Ok(Json::number(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        Ok(Json::number(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        Ok(serde_json::Number::from_f64(value).map_or_else(|| Json::Text(value.to_string()), Json::number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(Json::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|JsonNode(json)| json))
            .collect::<Result<_, _>>()
            .map(Json::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Json, A::Error> {
        let member =
            |(JsonNode(key), JsonNode(value))| (if let Json::Text(text) = key { text } else { key.to_string() }, value);
        std::iter::from_fn(|| members.next_entry().transpose())
            .map(|entry| entry.map(member))
            .collect::<Result<_, _>>()
            .map(Json::Object)
    }
}
