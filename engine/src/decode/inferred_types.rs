//! The types of JSON without a schema and the event types of a topic, which a stream stores in its checkpoint.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields};
use colstream_codec::SchemaInference;
use colstream_schema::pulsar;
use serde::{Deserialize, Serialize};

use crate::{DecodeConfig, KeyOrValue, Layout, SchemaSnapshot};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct InferredTypes {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    key: Option<Arc<SchemaInference>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value: Option<Arc<SchemaInference>>,
}

impl InferredTypes {
    pub(crate) fn is_empty(&self) -> bool {
        self.key.is_none() && self.value.is_none()
    }

    pub(super) fn get(&self, side: KeyOrValue) -> Option<&SchemaInference> {
        side.select(&self.key, &self.value).as_deref()
    }

    /// Replaces the types with those that `snapshot` has inferred.
    pub(crate) fn update(&mut self, snapshot: &SchemaSnapshot, config: &DecodeConfig) {
        for (stored, resolved, resolver) in
            [(&mut self.key, &snapshot.key, &config.key), (&mut self.value, &snapshot.value, &config.value)]
        {
            let has_json_types = resolved.is_inferred && !resolved.inference.is_empty();
            if (has_json_types || resolved.inference.list_ids().next().is_some()) && !resolver.has_reader(resolved) {
                *stored = Some(resolved.inference.clone());
            }
        }
    }

    /// Returns the types that produced rows with these `columns`.
    pub(crate) fn from_columns(
        columns: &Fields,
        layout: &Layout,
        has_only_safe_integers: &dyn Fn(&[&str]) -> bool,
    ) -> Self {
        let from_struct = |name: &str| {
            let DataType::Struct(fields) = columns.find(name)?.1.data_type() else { return None };
            Some(
                SchemaInference::from_columns(fields, &|path| has_only_safe_integers(&[&[name], path].concat())).into(),
            )
        };
        if !layout.is_flat() {
            return Self { key: from_struct("key"), value: from_struct("value") };
        }
        // A stream that had read only tombstones had a binary column.
        let is_payload =
            |field: &&FieldRef| !pulsar::is_reserved(field.name()) && *field.data_type() != DataType::Binary;
        let payload: Fields = columns.iter().filter(is_payload).cloned().collect();
        let value =
            (!payload.is_empty()).then(|| SchemaInference::from_columns(&payload, has_only_safe_integers).into());
        Self { key: from_struct(pulsar::KEY), value }
    }
}
