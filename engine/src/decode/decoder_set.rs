//! Builds the key and value decoders of a snapshot, and the output schema that they give.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use colstream_codec::{DecodeOptions, Decoder, Framing, Mode, SchemaId, Tombstones, UnknownFields};
use colstream_schema::{WireSchema, pulsar, suggestion};

use super::{
    key_errors::KEY_ERROR,
    key_filter::KEY_MATCH,
    projection::{get_child_paths, get_payload_field, project_columns, strip_column},
    unknown::KEY_UNKNOWN,
};
use crate::{
    Error, KeyValuePair, Layout, MetadataColumn, Result, Scanner, SchemaSnapshot, SchemaVersion, VersionId, bail,
};

/// The registry contexts of a topic's key and value schemas.
pub(super) type Contexts = KeyValuePair<Arc<str>>;

/// The decoders for the messages of one pair of registry contexts.
pub(super) struct DecoderSet {
    pub(super) snapshot: SchemaSnapshot,
    pub(super) contexts: Contexts,
    pub(super) version_ids: TopicVersionIds,
    pub(super) keys: Option<Decoder>,
    pub(super) values: Decoder,
    pub(super) metadata_columns: Vec<(FieldRef, MetadataColumn)>,
    /// The columns that pass through the value decoder, which drops them with a dropped message.
    pub(super) passthrough_schema: SchemaRef,
    /// The index of each output column in the value decoder's batch.
    pub(super) output_indexes: Vec<usize>,
    pub(super) output_schema: SchemaRef,
    /// `output_schema` ends in `__unknown`, which `output_indexes` omits.
    pub(super) has_unknown_column: bool,
    pub(super) decodes_values: bool,
}

impl DecoderSet {
    pub(super) fn new(scanner: &Scanner, snapshot: SchemaSnapshot, contexts: Contexts) -> Result<Self> {
        let config = &*scanner.decode_config;
        let layout = &config.layout;
        let selection = Selection { paths: snapshot.projection.as_deref().or(config.options.columns.as_deref()) };
        let payload_paths = selection.get_payload_paths(layout)?;
        let key_name = layout.metadata_columns[0].0.name();
        let mut metadata_columns = layout.metadata_columns.clone();
        metadata_columns.retain(|(field, _)| selection.includes(field.name()));

        let mut options = config.options.clone();
        if options.unknown_fields == UnknownFields::Keep && !selection.includes(pulsar::UNKNOWN) {
            options.unknown_fields = UnknownFields::Ignore;
        }
        let keeps_unknown_fields = options.unknown_fields == UnknownFields::Keep;
        // In the lenient modes, which rows are malformed must not depend on the projection.
        let decodes_all = options.mode != Mode::FailFast || selection.names_unknown_column();
        let mut version_ids = TopicVersionIds { topics: snapshot.topics.clone() };
        let evolution = snapshot.get_evolution();

        let mut keys = None;
        let mut key_outputs = Vec::new();
        let filters_keys = scanner.config.key.is_some();
        if (selection.includes(key_name) || decodes_all || filters_keys) && !config.key.is_raw(&snapshot.key) {
            let paths = get_child_paths(selection.paths, key_name).filter(|_| !filters_keys);
            let options = create_key_options(&options, selection.add_unknown_column(paths));
            let builder = config.key.configure_decoder(
                &snapshot.key,
                &contexts.key,
                options,
                evolution,
                &mut version_ids,
                &scanner.stop,
            )?;
            let decoder = builder.with_one_column(key_name).for_keys().build();
            let schema = keys.insert(decoder.map_err(|error| Error::from(error).with_context("the key"))?).schema();
            if selection.includes(key_name) {
                metadata_columns[0].0 = get_payload_field(&schema);
            }
            for (name, new_name) in [(pulsar::ERROR, KEY_ERROR), (pulsar::UNKNOWN, KEY_UNKNOWN)] {
                if let Some((_, field)) = schema.fields().find(name) {
                    key_outputs.push(Field::clone(field).with_name(new_name).into());
                }
            }
        }
        if filters_keys {
            key_outputs.push(Field::new(KEY_MATCH, DataType::Boolean, true).into());
        }
        let passthrough: Fields = metadata_columns.iter().map(|(field, _)| field.clone()).chain(key_outputs).collect();

        let selects_values = payload_paths.as_ref().is_none_or(|paths| !paths.is_empty());
        // Only decoding finds the messages of other types, and the tombstones that `cdc` skips inside an envelope or a pair.
        let skips_messages = options.cdc.is_some() || config.value.format_config.message_name().is_some();
        let decodes_values = selects_values || decodes_all || skips_messages;
        let is_provisional = config.value.is_provisional(&snapshot.value);
        if is_provisional {
            options.cdc = None;
        }
        let value_paths = if layout.is_flat() { payload_paths } else { get_child_paths(selection.paths, "value") };
        options.columns =
            if is_provisional && selects_values { None } else { selection.add_unknown_column(value_paths) };
        let mut builder = if decodes_values {
            config.value.configure_decoder(
                &snapshot.value,
                &contexts.value,
                options,
                evolution,
                &mut version_ids,
                &scanner.stop,
            )?
        } else {
            options.framing = Framing::Bare;
            Decoder::builder().with_options(options).with_schema(WireSchema::Bytes)
        };
        if !layout.is_flat() {
            builder = builder.with_one_column("value");
        }
        let values = builder.with_metadata(passthrough.clone()).build()?;

        let (output_indexes, mut schema) = project_columns(&values, layout, selection.paths, selects_values);
        let has_unknown_column = selection.names_unknown_column()
            || values.has_unknown_column()
            || passthrough.find(KEY_UNKNOWN).is_some()
            || (keeps_unknown_fields && is_provisional && snapshot.value.is_inferred);
        if has_unknown_column {
            schema = pulsar::with_columns(&schema, &vec![Field::new(pulsar::UNKNOWN, DataType::Utf8, true)].into())?;
        }
        if selects_values
            && config.options.cdc.is_none()
            && let Some((key, value)) = config.value.get_schema_metadata(&snapshot.value)
        {
            schema.metadata.insert(key, value);
        }
        Ok(Self {
            snapshot,
            contexts,
            version_ids,
            keys,
            values,
            metadata_columns,
            passthrough_schema: Schema::new(passthrough).into(),
            output_indexes,
            output_schema: schema.into(),
            has_unknown_column,
            decodes_values,
        })
    }
}

/// A malformed key becomes a row error, which the value's mode then handles, and a null key is never a tombstone.
fn create_key_options(value_options: &DecodeOptions, columns: Option<Vec<String>>) -> DecodeOptions {
    let mut options = value_options.clone();
    if options.mode != Mode::FailFast {
        options.mode = Mode::Permissive;
    }
    options.tombstones = Tombstones::Fail;
    options.cdc = None;
    options.columns = columns;
    options
}

/// The selected column paths. `None` selects every column.
struct Selection<'a> {
    paths: Option<&'a [String]>,
}

impl Selection<'_> {
    fn includes(&self, column: &str) -> bool {
        self.paths.is_none_or(|paths| paths.iter().any(|path| strip_column(path, column).is_some()))
    }

    fn names_unknown_column(&self) -> bool {
        self.paths.is_some() && self.includes(pulsar::UNKNOWN)
    }

    fn add_unknown_column(&self, mut paths: Option<Vec<String>>) -> Option<Vec<String>> {
        if let Some(paths) = &mut paths
            && self.names_unknown_column()
        {
            paths.push(pulsar::UNKNOWN.to_owned());
        }
        paths
    }

    /// Returns the paths that select part of the value.
    fn get_payload_paths(&self, layout: &Layout) -> Result<Option<Vec<String>>> {
        let Some(paths) = self.paths else { return Ok(None) };
        let metadata_names = || layout.metadata_columns.iter().map(|(field, _)| field.name().as_str());
        let mut payload_paths = Vec::new();
        for path in paths {
            if [pulsar::ERROR, pulsar::TOMBSTONE, pulsar::UNKNOWN].contains(&path.as_str())
                || metadata_names().any(|name| strip_column(path, name).is_some())
            {
                continue;
            }
            if !layout.is_flat() && strip_column(path, "value").is_none() {
                let suggestion = suggestion(path, metadata_names());
                bail!(
                    InvalidOption,
                    "there is no column `{path}`; a field of the value is `value.{path}`, unless `layout=flat`{suggestion}"
                );
            }
            payload_paths.push(path.clone());
        }
        Ok(Some(payload_paths))
    }
}

/// Maps per-topic version numbers to the codec's ids: the topic's index in the high 32 bits, and the number in the low.
pub(super) struct TopicVersionIds {
    topics: Vec<Arc<str>>,
}

impl TopicVersionIds {
    const NUMBER_MASK: i64 = 0xffff_ffff;

    /// Returns a function from the version numbers of `topic` to ids.
    pub(super) fn get_encoder(&mut self, topic: &Arc<str>) -> impl Fn(i64) -> i64 + use<> {
        let index = self.topics.iter().position(|other| other == topic).unwrap_or_else(|| {
            self.topics.push(topic.clone());
            self.topics.len() - 1
        });
        let topic_bits = i64::try_from(index).unwrap_or(0) << 32;
        move |number| topic_bits | (number & Self::NUMBER_MASK)
    }

    /// Returns false for the id of the version number -1, which a message without a schema has.
    pub(super) fn has_version(id: i64) -> bool {
        id & Self::NUMBER_MASK != Self::NUMBER_MASK
    }

    pub(super) fn encode_version(&mut self, version: &SchemaVersion) -> SchemaId {
        match (&version.topic, version.id) {
            (Some(topic), VersionId::Number(number)) => SchemaId::Number(self.get_encoder(topic)(number)),
            (_, id) => id.into(),
        }
    }

    pub(super) fn decode_version(&self, id: i64) -> Option<SchemaVersion> {
        let topic = self.topics.get(usize::try_from(id >> 32).ok()?)?;
        Some(SchemaVersion::in_topic(topic, if Self::has_version(id) { id & Self::NUMBER_MASK } else { -1 }))
    }
}
