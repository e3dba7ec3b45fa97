//! Routes the messages of several event types to their struct columns.
//!
//! The fields of a struct store values only for its non-null rows, so the messages of each type in a tile are decoded
//! together, and no row is reordered.

use colstream_schema::{EventType, Table};

use super::{Body, Tile, catalog::Catalog, tile::MAX_TILE_ROWS, type_selection::find_type_index};
use crate::{
    Result,
    column::{Builder, Values},
    raw::Span,
    unknown::UnknownColumn,
};

/// Lets the names be copied with wide loads.
const NAME_PADDING: usize = 256;

pub(super) struct EventRouter {
    routes: Vec<Route>,
    /// The index in `routes` of each version.
    route_indexes: Vec<usize>,
    /// The index of `__type`, if it is selected.
    name_column: Option<usize>,
    names: Vec<u8>,
    /// The range in `names` of each version's type.
    name_spans: Vec<Span>,
    tile_spans: Vec<Span>,
    /// The unknown fields of one type, whose rows are those of its struct.
    unknown: UnknownColumn,
}

/// One event type, and its messages in the current tile.
struct Route {
    /// The index of its struct, if it is selected.
    column: Option<usize>,
    column_name: String,
    bodies: Vec<Body>,
    rows: Vec<u32>,
}

impl EventRouter {
    /// Returns `None` if `table` has one type.
    pub(super) fn new(catalog: &Catalog, table: &Table) -> Option<Self> {
        let types = table.event_types();
        let route_indexes: Vec<_> =
            catalog.entries.iter().map(|entry| find_type_index(types, entry)).collect::<Option<_>>()?;
        let find_column = |name: &str| table.columns().iter().position(|column| column.name == name);
        let mut names = Vec::new();
        let mut spans = Vec::new();
        let mut routes = Vec::new();
        for EventType { name, column, .. } in types {
            spans.push(Span { start: names.len() as u32, len: name.len() as u32 });
            names.extend(name.bytes());
            routes.push(Route {
                column: find_column(column),
                column_name: column.clone(),
                bodies: Vec::new(),
                rows: Vec::new(),
            });
        }
        names.resize(names.len() + NAME_PADDING, 0);
        Some(Self {
            routes,
            name_spans: route_indexes.iter().map(|&index| spans[index]).collect(),
            route_indexes,
            name_column: find_column(EventType::NAME_COLUMN),
            names,
            tile_spans: Vec::new(),
            unknown: UnknownColumn::new(catalog.scope),
        })
    }

    pub(super) fn type_count(&self) -> usize {
        self.routes.len()
    }

    /// Returns the index of the struct for `version`, if it is selected.
    pub(super) fn get_column(&self, version: usize) -> Option<usize> {
        self.routes[self.route_indexes[version]].column
    }

    /// Appends the row of one message, whose struct `decode` appends. On failure the caller must truncate `builder`.
    pub(super) fn decode_message(
        &mut self,
        version: usize,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
        decode: impl FnOnce(&mut Builder, &mut UnknownColumn) -> Result<()>,
    ) -> Result<()> {
        let columns = builder.push_structs(1);
        let own_route = &self.routes[self.route_indexes[version]];
        if let Some(index) = own_route.column {
            decode(&mut columns[index], unknown).map_err(|error| error.in_field(&own_route.column_name))?;
        }
        for index in self.routes.iter().filter_map(|route| route.column) {
            if Some(index) != own_route.column {
                columns[index].push_null();
            }
        }
        if let Some(index) = self.name_column {
            columns[index].push_bytes(&self.names[self.name_spans[version].range()])?;
        }
        Ok(())
    }

    /// Appends one row per message. `decode` receives the index of a type and a tile of its messages. On failure the
    /// caller must truncate `builder`.
    pub(super) fn decode_tile(
        &mut self,
        tile: &Tile<'_>,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
        mut decode: impl FnMut(usize, &Tile<'_>, &mut Builder, &mut UnknownColumn) -> Option<()>,
    ) -> Option<()> {
        self.partition_bodies(tile.bodies);
        let first_row = builder.len();
        let columns = builder.push_structs(tile.bodies.len());
        if let Some(index) = self.name_column {
            self.tile_spans.clear();
            self.tile_spans.extend(tile.bodies.iter().map(|body| self.name_spans[body.version as usize]));
            let Values::Bytes(names) = &mut columns[index].values else { unreachable!("`__type` is a string column") };
            names.extend(&self.names, &self.tile_spans).then_some(())?;
        }
        let mut unknown_objects = Vec::new();
        for (type_index, route) in self.routes.iter().enumerate() {
            let Some(index) = route.column else { continue };
            let column = &mut columns[index];
            let first_struct = column.len();
            self.unknown.truncate(0);
            for bodies in route.bodies.chunks(MAX_TILE_ROWS) {
                decode(type_index, &Tile::new(tile.data, bodies), column, &mut self.unknown)?;
            }
            column.scatter_last(&route.rows, tile.bodies.len());
            for (row, object) in self.unknown.iter_objects() {
                unknown_objects.push((first_row + route.rows[row - first_struct] as usize, object.to_vec()));
            }
        }
        unknown_objects.sort_unstable_by_key(|(row, _)| *row);
        unknown_objects.iter().try_for_each(|(row, object)| unknown.push_object(*row, object)).ok()
    }

    fn partition_bodies(&mut self, bodies: &[Body]) {
        for route in &mut self.routes {
            route.bodies.clear();
            route.rows.clear();
        }
        for (body, row) in bodies.iter().zip(0..) {
            let route = &mut self.routes[self.route_indexes[body.version as usize]];
            route.rows.push(row);
            route.bodies.push(*body);
        }
    }
}
