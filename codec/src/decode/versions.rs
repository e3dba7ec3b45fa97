//! Maps the schema id of a message to a version, and stores the program of each version.

use std::ops::Range;

use colstream_schema::{Column, ColumnType, Format, Table};
use foldhash::HashMap;

#[cfg(feature = "protobuf")]
use super::shared_plan::SharedPlan;
use super::{
    Body, Tile, catalog::Catalog, event_router::EventRouter, grouping::Grouping, message_indexes::IndexCache,
    program::Program,
};
use crate::{
    CodecError, Framing, Result, SchemaId,
    avro::TilePlan,
    column::Builder,
    framing::read_id,
    json::{Dialect, envelope},
    unknown::UnknownColumn,
};

pub(super) struct Versions {
    /// One for each entry of the catalog. It is `None` if the projection excludes the entry's event type.
    pub(super) programs: Vec<Option<Program>>,
    /// The version of a message that references none. There is none among several event types.
    pub(super) default_version: Option<u32>,
    /// Whether [`Self::locate`] may return [`SKIPPED`].
    pub(super) has_skipped_types: bool,
    router: Option<EventRouter>,
    pub(super) framing: Framing,
    pub(super) supports_tiles: bool,
    /// Whether a version is a `KEY_VALUE` schema.
    pub(super) has_pairs: bool,
    /// Set only for formats in which a change of version costs a pass over the columns.
    pub(super) grouping: Option<Grouping>,
    ids: HashMap<SchemaId, u32>,
    /// A direct-mapped cache of numeric ids, so that interleaved versions need no hashing.
    id_cache: [(i64, u32); ID_CACHE_LEN],
    /// Set for the versions whose messages have Confluent's message indexes.
    index_caches: Vec<Option<Box<IndexCache>>>,
    envelopes: HashMap<Vec<u8>, u32>,
    last_envelope: (Vec<u8>, u32),
    /// One for each event type.
    multi_version_plans: Vec<Option<MultiVersionPlan>>,
    #[cfg(feature = "protobuf")]
    shared_plan: Option<SharedPlan>,
}

/// The plan for tiles with several Avro versions.
struct MultiVersionPlan {
    /// A flag for each version.
    is_included: Vec<bool>,
    plan: TilePlan,
}

/// The version of a message whose type is not the selected one.
pub(super) const SKIPPED: u32 = u32::MAX;
/// The maximum size multiplier for a tile whose versions are decoded separately, and so need not share the cache.
const MAX_TILE_SCALE: usize = 8;
const ID_CACHE_LEN: usize = 64;

impl Versions {
    pub(super) fn new(catalog: &Catalog, table: &Table) -> Result<Self> {
        let options = &catalog.options;
        let entries = &catalog.entries;
        let mut programs = Vec::new();
        let router = EventRouter::new(catalog, table);
        for (index, entry) in entries.iter().enumerate() {
            let column = match router.as_ref().map(|router| router.get_column(index)) {
                None => table.root(),
                Some(Some(column_index)) => &get_message_column(&table.columns()[column_index]),
                Some(None) => {
                    programs.push(None);
                    continue;
                }
            };
            let dialect = Dialect {
                bytes: options.json_bytes,
                unknown_fields: catalog.get_unknown_fields(entry),
                ..entry.dialect
            };
            let program = Program::new(
                &entry.schema.with_options(&options.table)?,
                table,
                column,
                dialect,
                entry.inferred.as_ref(),
                options.framing,
            );
            let target = if catalog.reader.is_some() || catalog.options.uses_latest_as_reader {
                "the reader schema"
            } else {
                "the output schema"
            };
            programs.push(Some(program.map_err(|error| {
                CodecError::config(format_args!("{} is incompatible with {target}: {error}", entry.label(index)))
                    .with_source(error)
            })?));
        }
        let create_index_cache = |entry: &super::Entry| {
            (options.framing == Framing::Confluent && entry.schema.format() == Some(Format::Protobuf))
                .then(Box::default)
        };
        let has_pairs = programs.iter().flatten().any(|program| matches!(program, Program::KeyValue(..)));
        // Routing and skipping would separate the bodies of a tile from their keys.
        let may_reorder = router.is_some() || !catalog.skipped_ids.is_empty();
        let mut versions = Self {
            supports_tiles: programs.iter().flatten().all(Program::supports_tiles) && !(has_pairs && may_reorder),
            has_pairs,
            grouping: (entries.len() > 1
                && router.is_none()
                && entries.iter().all(|entry| entry.schema.format() == Some(Format::Protobuf)))
            .then(Grouping::default),
            programs,
            default_version: router.is_none().then(|| entries.len() as u32 - 1),
            has_skipped_types: false,
            framing: options.framing,
            ids: HashMap::default(),
            // The initial id of each slot maps to a different slot, so it never matches.
            id_cache: std::array::from_fn(|slot| (slot as i64 + 1, 0)),
            index_caches: entries.iter().map(create_index_cache).collect(),
            envelopes: entries
                .iter()
                .zip(0..)
                .filter_map(|(entry, version)| Some((entry.envelope.clone()?, version)))
                .collect(),
            last_envelope: (vec![0], 0),
            multi_version_plans: (0..table.event_types().len().max(1)).map(|_| None).collect(),
            router,
            #[cfg(feature = "protobuf")]
            shared_plan: None,
        };
        #[cfg(feature = "protobuf")]
        if versions.grouping.is_some() {
            versions.shared_plan = SharedPlan::new(&mut versions.programs);
            versions.grouping.take_if(|_| versions.shared_plan.is_some());
        }
        entries
            .iter()
            .zip(0..)
            .filter_map(|(entry, version)| Some((entry.get_id(options.framing)?, version)))
            .for_each(|(id, version)| versions.register_id(id, version));
        Ok(versions)
    }

    pub(super) fn latest(&self) -> u32 {
        self.programs.len() as u32 - 1
    }

    pub(super) fn get_tile_scale(&self) -> usize {
        match (&self.router, &self.grouping) {
            (Some(router), _) => router.type_count().min(MAX_TILE_SCALE),
            (_, Some(grouping)) if grouping.is_sorting() => MAX_TILE_SCALE,
            _ => 1,
        }
    }

    /// Records that the message `indexes` select the version `selected` in the Protobuf file of `version`.
    pub(super) fn register_indexes(&mut self, version: u32, indexes: &[u8], selected: u32) {
        if let Some(Some(cache)) = self.index_caches.get_mut(version as usize) {
            self.has_skipped_types |= selected == SKIPPED;
            cache.insert(indexes, selected);
        }
    }

    pub(super) fn register_id(&mut self, id: SchemaId, version: u32) {
        self.has_skipped_types |= version == SKIPPED;
        self.ids.insert(id, version);
        if let SchemaId::Number(number) = id {
            self.id_cache[number as usize % ID_CACHE_LEN] = (number, version);
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, id: SchemaId) -> Option<u32> {
        match id {
            SchemaId::Number(number) if self.id_cache[number as usize % ID_CACHE_LEN].0 == number => {
                Some(self.id_cache[number as usize % ID_CACHE_LEN].1)
            }
            _ => self.ids.get(&id).copied(),
        }
    }

    pub(super) fn find_envelope(&mut self, schema: &[u8]) -> Option<u32> {
        self.envelopes.get(schema).copied().inspect(|&version| self.cache_envelope(schema, version))
    }

    pub(super) fn cache_envelope(&mut self, schema: &[u8], version: u32) {
        self.last_envelope = (schema.to_vec(), version);
    }

    /// Returns the version of a message and the range of its value, or `None` if it needs row-by-row decoding.
    #[inline(always)]
    pub(super) fn locate(&self, message: &[u8], number: Option<i64>) -> Option<(u32, Range<usize>)> {
        match self.framing {
            Framing::Bare => Some((
                number.map_or(self.default_version, |number| self.find(SchemaId::Number(number)))?,
                0..message.len(),
            )),
            Framing::Connect => {
                let payload = envelope::find_payload(&self.last_envelope.0, message)
                    .filter(|payload| message[payload.clone()].trim_ascii() != b"null")?;
                Some((self.last_envelope.1, payload))
            }
            framing => {
                let (id, prefix) = read_id(framing, message)?;
                let version = self.find(id)?;
                let (version, indexes_len) = match self.index_caches.get(version as usize) {
                    Some(Some(cache)) => cache.find(&message[prefix..])?,
                    _ => (version, 0),
                };
                Some((version, prefix + indexes_len..message.len()))
            }
        }
    }

    /// Like [`Self::locate`] for many messages in `data`, in the common case of Confluent's cached numeric ids without
    /// message indexes. Returns false, with unspecified `bodies`, in any other case.
    pub(super) fn locate_all(
        &self,
        data: &[u8],
        spans: impl ExactSizeIterator<Item = (u32, u32)>,
        bodies: &mut Vec<Body>,
    ) -> bool {
        if self.framing != Framing::Confluent || self.index_caches.iter().any(Option::is_some) {
            return false;
        }
        let mut mismatch_bits = 0;
        bodies.resize(spans.len(), Body::default());
        for (body, (start, end)) in bodies.iter_mut().zip(spans) {
            let prefix = data.get(start as usize..end as usize).and_then(<[u8]>::first_chunk);
            let [magic, id @ ..]: [u8; 5] = prefix.copied().unwrap_or([1; 5]);
            let id = i64::from(u32::from_be_bytes(id));
            let (cached_id, version) = self.id_cache[id as usize % ID_CACHE_LEN];
            mismatch_bits |= i64::from(magic) | (id ^ cached_id);
            *body = Body { start: start + 5, end, version };
        }
        mismatch_bits == 0
    }

    /// Appends one row. On failure the caller must truncate `builder`.
    #[inline]
    pub(super) fn decode_message(
        &mut self,
        version: u32,
        message: &[u8],
        key: Option<&[u8]>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Result<()> {
        let program = self.programs[version as usize].as_mut();
        let decode = |builder: &mut Builder, unknown: &mut UnknownColumn| {
            program.expect("a selected type has a program").decode(message, key, builder, unknown)
        };
        match &mut self.router {
            Some(router) => router.decode_message(version as usize, builder, unknown, decode),
            None => decode(builder, unknown),
        }
    }

    /// Like [`Program::decode_tile`], for messages of any version.
    pub(super) fn decode_tile(
        &mut self,
        tile: &Tile<'_>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Option<usize> {
        let mut decode = |type_index: usize, tile: &Tile<'_>, builder: &mut Builder, unknown: &mut UnknownColumn| {
            #[cfg(feature = "protobuf")]
            if let Some(plan) = self.shared_plan.as_ref().filter(|_| !tile.has_one_version()) {
                return plan.decode_tile(&mut self.programs, tile, builder, unknown);
            }
            decode_versions(&mut self.programs, &mut self.multi_version_plans[type_index], tile, builder, unknown)
        };
        let count = match &mut self.router {
            Some(router) => {
                router.decode_tile(tile, builder, unknown, |type_index, tile, builder, unknown| {
                    (decode(type_index, tile, builder, unknown)? == tile.bodies.len()).then_some(())
                })?;
                tile.bodies.len()
            }
            None => decode(0, tile, builder, unknown)?,
        };
        builder.validate_utf8().then_some(count)
    }
}

/// The struct of an event type is null in the rows of other types, but its own messages cannot be null.
fn get_message_column(column: &Column) -> Column {
    let mut column = column.clone();
    column.nullable &= !matches!(column.column_type, ColumnType::Struct(_));
    column
}

/// Decodes a tile whose messages are versions of one type.
fn decode_versions(
    programs: &mut [Option<Program>],
    multi_version_plan: &mut Option<MultiVersionPlan>,
    tile: &Tile<'_>,
    builder: &mut Builder,
    unknown: &mut UnknownColumn,
) -> Option<usize> {
    let Some(first) = tile.bodies.first().map(|body| body.version) else { return Some(0) };
    if programs.len() == 1 || tile.has_one_version() {
        return programs[first as usize].as_mut()?.decode_tile(first as usize, tile, builder, unknown);
    }
    if programs.iter().flatten().all(|program| program.as_avro().is_some()) {
        return Some(update_plan(multi_version_plan, programs, tile).decode(tile, builder));
    }
    let mut count = 0;
    for bodies in tile.bodies.chunk_by(|a, b| a.version == b.version) {
        let (version, run) = (bodies[0].version as usize, tile.slice(count, bodies.len()));
        let decoded_count = programs[version].as_mut()?.decode_tile(version, &run, builder, unknown)?;
        count += decoded_count;
        if decoded_count < bodies.len() {
            break;
        }
    }
    Some(count)
}

/// The plan includes only versions seen in mixed tiles, because each added version can force a column to be decoded
/// row by row.
fn update_plan<'a>(
    cached: &'a mut Option<MultiVersionPlan>,
    programs: &[Option<Program>],
    tile: &Tile<'_>,
) -> &'a mut TilePlan {
    let stale = cached.take_if(|cached| !tile.bodies.iter().all(|body| cached.is_included[body.version as usize]));
    let create_plan = || {
        let mut is_included = stale.map_or_else(|| vec![false; programs.len()], |stale| stale.is_included);
        tile.bodies.iter().for_each(|body| is_included[body.version as usize] = true);
        let programs: Vec<_> = programs
            .iter()
            .zip(&is_included)
            .map(|(program, &is_included)| program.as_ref()?.as_avro().filter(|_| is_included))
            .collect();
        MultiVersionPlan { plan: TilePlan::new(&programs), is_included }
    };
    &mut cached.get_or_insert_with(create_plan).plan
}
