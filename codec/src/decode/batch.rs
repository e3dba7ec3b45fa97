//! The batch under construction: the payload columns and the metadata, tombstone, error and unknown-field columns.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StructArray, UInt32Array, builder::BooleanBufferBuilder,
    new_empty_array, new_null_array,
};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use colstream_schema::{Column, ColumnType, Scalar, Table, WireSchema, pulsar};

use super::{
    Mode, Tombstones,
    catalog::{Catalog, OutputSchemas},
    change_data,
    projection::project,
};
use crate::{CodecError, Messages, Result, column::Builder, unknown::UnknownColumn};

pub(super) struct Batch {
    pub(super) schema: SchemaRef,
    pub(super) payload: Builder,
    /// Has the same row order as `payload`.
    pub(super) unknown: UnknownColumn,
    /// The index of `__unknown` in `schema`.
    unknown_index: Option<usize>,
    projection: Projection,
    /// Whether a null message produces a row under `Tombstones::Fail`.
    pub(super) accepts_null: bool,
    is_flat: bool,
    metadata_fields: Fields,
    metadata: Vec<RecordBatch>,
    /// Filled only up to the last tombstone.
    tombstones: Option<BooleanBufferBuilder>,
    errors: Option<Builder>,
    /// The index in `payload` of each output row, up to the last reordered row.
    order: Vec<u32>,
    max_rows: usize,
    max_bytes: usize,
    is_closed: bool,
}

/// The decoded payload fields that are returned. The others are decoded only for validation.
enum Projection {
    All,
    /// The fields of this type.
    Selected(DataType),
    /// These columns of the rows in change events.
    ChangeRows(Fields),
    Nothing,
}

impl Batch {
    pub(super) fn new(schemas: &OutputSchemas, catalog: &Catalog, metadata_fields: Fields) -> Result<Self> {
        let table = schemas.output.as_ref().unwrap_or(&schemas.decoded);
        let options = &catalog.options;
        let is_flat = schemas.decoded.is_flat() && catalog.one_column.is_none();
        let keeps_tombstones = options.tombstones == Tombstones::Keep;
        let keeps_errors = options.mode == Mode::Permissive;
        let accepts_null = schemas.decoded.root().nullable
            || catalog.one_column.is_some()
            || (matches!(schemas.decoded.wire_schema(), WireSchema::KeyValue(_)) && options.cdc.is_none());
        let create_root = |table: &Table| {
            let mut root = table.root().clone();
            if let Some(name) = &catalog.one_column {
                (root.name, root.nullable) = (name.clone(), true);
            }
            let make_nullable = |column: &mut Column| column.nullable |= keeps_tombstones || keeps_errors;
            match &mut root.column_type {
                ColumnType::Struct(columns) if is_flat => columns.iter_mut().for_each(make_nullable),
                _ => make_nullable(&mut root),
            }
            root
        };
        let root = create_root(&schemas.decoded);
        let payload = Builder::new(&root);
        let get_fields = |data_type: &DataType| match data_type {
            DataType::Struct(fields) if is_flat => fields.clone(),
            other => [root.field().with_data_type(other.clone())].into_iter().collect(),
        };
        let (fields, projection) = match &schemas.output {
            None => (get_fields(payload.data_type()), Projection::All),
            Some(output) if output.columns().is_empty() => (Fields::empty(), Projection::Nothing),
            Some(output) => {
                let data_type = create_root(output).field().data_type().clone();
                let fields = get_fields(&data_type);
                match options.cdc {
                    Some(_) => (fields.clone(), Projection::ChangeRows(fields)),
                    None => (fields, Projection::Selected(data_type)),
                }
            }
        };
        let errors = keeps_errors.then(|| Builder::new(&create_error_column()));
        let mut extra_fields = metadata_fields.to_vec();
        if keeps_tombstones {
            extra_fields.push(Field::new(pulsar::TOMBSTONE, DataType::Boolean, false).into());
        }
        if keeps_errors {
            extra_fields.push(create_error_column().field().into());
        }
        let mut payload_schema = Schema::new(fields);
        // No wire schema describes flattened change events.
        if options.cdc.is_none() {
            payload_schema.metadata = table.arrow_schema().metadata;
        }
        let schema = pulsar::with_columns(&payload_schema, &extra_fields.into())?.into();
        let max_bytes = options.batch_bytes.min(1 << 30);
        let max_rows = options.batch_rows.min(max_bytes / payload.width().max(1)).max(1);
        let tombstones = keeps_tombstones.then(|| BooleanBufferBuilder::new(0));
        let mut batch = Self {
            schema,
            payload,
            unknown: UnknownColumn::new(catalog.scope),
            unknown_index: None,
            projection,
            accepts_null,
            is_flat,
            metadata_fields,
            metadata: Vec::new(),
            tombstones,
            errors,
            order: Vec::new(),
            max_rows,
            max_bytes,
            is_closed: false,
        };
        let is_selected = options.columns.iter().flatten().any(|path| path == pulsar::UNKNOWN);
        if is_selected || (catalog.has_unknown_column && catalog.keeps_unknown_fields()) {
            batch.add_unknown_column()?;
        }
        Ok(batch)
    }

    pub(super) fn has_unknown_column(&self) -> bool {
        self.unknown_index.is_some()
    }

    pub(super) fn add_unknown_column(&mut self) -> Result<()> {
        if !self.has_unknown_column() {
            let column = vec![Field::new(pulsar::UNKNOWN, DataType::Utf8, true)].into();
            self.schema = pulsar::with_columns(&self.schema, &column)?.into();
            self.unknown_index = Some(self.schema.fields().len() - 1);
        }
        Ok(())
    }

    pub(super) fn conform(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let other_fields = self.unknown_index.map(|index| &self.schema.fields()[..index]);
        if other_fields != Some(batch.schema_ref().fields()) {
            return Ok(batch);
        }
        let columns = [batch.columns(), &[new_null_array(&DataType::Utf8, batch.num_rows())]].concat();
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    /// Returns true if programs compiled for `other` can append to this batch.
    pub(super) fn has_same_columns(&self, other: &Self) -> bool {
        self.schema.fields() == other.schema.fields() && self.payload.data_type() == other.payload.data_type()
    }

    /// Keeps the first `row_count` rows, and discards any partially appended row.
    pub(super) fn truncate(&mut self, row_count: usize) {
        self.payload.truncate(row_count);
        self.unknown.truncate(row_count);
    }

    pub(super) fn metadata_fields(&self) -> &Fields {
        &self.metadata_fields
    }

    /// Returns the number of rows that can still be appended.
    #[inline]
    pub(super) fn remaining_capacity(&self) -> usize {
        if self.is_closed { 0 } else { self.max_rows.saturating_sub(self.payload.len()) }
    }

    pub(super) fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Closes the batch if its estimated size has reached `max_bytes`. This visits every column.
    pub(super) fn check_size(&mut self) {
        self.is_closed |=
            self.payload.size() + self.unknown.size() + self.errors.as_ref().map_or(0, Builder::size) >= self.max_bytes;
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(super) fn mark_tombstone(&mut self, row: usize) {
        if let Some(flags) = &mut self.tombstones {
            flags.resize(row);
            flags.append(true);
        }
    }

    /// Records reordered rows as pairs of the output row index and the index in `payload`.
    pub(super) fn record_permutation(&mut self, permutation: impl Iterator<Item = (u32, u32)>) {
        self.order.extend(self.order.len() as u32..self.payload.len() as u32);
        permutation.for_each(|(row, payload_row)| self.order[row as usize] = payload_row);
    }

    /// Appends the row for a malformed message.
    pub(super) fn push_error(&mut self, error: &CodecError, message: Option<&[u8]>) -> Result<()> {
        self.set_error(self.payload.len(), error, message).map(|()| self.payload.push_null())
    }

    /// Makes `row` that of a malformed message. No later row may have an error.
    pub(super) fn replace_with_error(&mut self, row: usize, error: &CodecError, message: Option<&[u8]>) -> Result<()> {
        self.set_error(row, error, message)?;
        if self.is_flat {
            self.payload.set_fields_null(row)
        } else {
            self.payload.set_null(row)
        }
        Ok(())
    }

    fn set_error(&mut self, row: usize, error: &CodecError, message: Option<&[u8]>) -> Result<()> {
        let Some(errors) = &mut self.errors else { return Ok(()) };
        errors.scatter_last(&[], row - errors.len());
        let [reason, payload] = errors.push_structs(1) else { unreachable!("an error has a reason and a payload") };
        let pushed =
            reason.push_bytes(error.reason().as_bytes()).and_then(|()| payload.push_bytes(message.unwrap_or_default()));
        pushed.inspect_err(|_| errors.truncate(row))
    }

    /// Removes `row`, which must have no unknown fields. Neither it nor a later row may be a tombstone or reordered.
    pub(super) fn remove_row(&mut self, row: usize) {
        self.payload.remove(row..row + 1);
        self.unknown.remove(row);
    }

    pub(super) fn check_metadata(&self, messages: &Messages) -> Result<()> {
        match &messages.metadata {
            None if self.metadata_fields.is_empty() => Ok(()),
            Some(metadata) if *metadata.schema_ref().fields() == self.metadata_fields => Ok(()),
            _ => {
                let actual =
                    messages.metadata.as_ref().map_or_default(|metadata| metadata.schema_ref().fields().clone());
                Err(CodecError::config(format_args!(
                    "the messages have the metadata columns {}, but the decoder was built with {}",
                    DataType::Struct(actual),
                    DataType::Struct(self.metadata_fields.clone())
                )))
            }
        }
    }

    /// Appends the metadata of the messages in `first..messages.position`, except those at the indexes in `dropped`.
    pub(super) fn push_metadata(&mut self, messages: &Messages, first: usize, dropped: &[usize]) -> Result<()> {
        let Some(metadata) = messages.metadata.as_ref().map(|all| all.slice(first, messages.position - first)) else {
            return Ok(());
        };
        let mut kept = vec![true; if dropped.is_empty() { 0 } else { metadata.num_rows() }];
        dropped.iter().for_each(|index| kept[index - first] = false);
        self.metadata.push(if dropped.is_empty() {
            metadata
        } else {
            arrow_select::filter::filter_record_batch(&metadata, &kept.into())?
        });
        Ok(())
    }

    fn finish_payload(&mut self) -> Result<Vec<ArrayRef>> {
        let columns = if self.is_flat { self.payload.finish_fields()? } else { vec![self.payload.finish()?] };
        match (&self.projection, self.payload.data_type()) {
            (Projection::Nothing, _) => Ok(Vec::new()),
            (Projection::ChangeRows(output), DataType::Struct(decoded)) => {
                change_data::flatten(&StructArray::try_new(decoded.clone(), columns, None)?, output)
            }
            (Projection::ChangeRows(_), _) => unreachable!("an envelope is a record"),
            (Projection::Selected(DataType::Struct(selected)), DataType::Struct(decoded)) if self.is_flat => {
                let find = |name| decoded.find(name).expect("selected fields are a subset of decoded fields").0;
                selected.iter().map(|field| project(&columns[find(field.name())], field.data_type())).collect()
            }
            (Projection::Selected(selected), _) => Ok(vec![project(&columns[0], selected)?]),
            (Projection::All, _) => Ok(columns),
        }
    }

    pub(super) fn finish(&mut self) -> Result<Option<RecordBatch>> {
        let rows = self.payload.len();
        let metadata = std::mem::take(&mut self.metadata);
        self.is_closed = false;
        if rows == 0 {
            return Ok(None);
        }
        let mut columns = self.finish_payload()?;
        if !self.unknown.is_empty() {
            self.add_unknown_column()?;
        }
        if self.has_unknown_column() {
            columns.push(self.unknown.finish(rows)?);
        }
        if !self.order.is_empty() {
            self.order.extend(self.order.len() as u32..rows as u32);
            let order = UInt32Array::from(std::mem::take(&mut self.order));
            columns = arrow_select::take::take_arrays(&columns, &order, None)?;
        }
        let unknown = columns.pop_if(|_| self.has_unknown_column());
        for (index, field) in self.metadata_fields.iter().enumerate() {
            let children: Vec<_> = metadata.iter().map(|chunk| chunk.column(index).as_ref()).collect();
            columns.push(if children.is_empty() {
                new_empty_array(field.data_type())
            } else {
                arrow_select::concat::concat(&children)?
            });
        }
        if let Some(flags) = &mut self.tombstones {
            flags.resize(rows);
            columns.push(Arc::new(BooleanArray::new(flags.finish(), None)) as ArrayRef);
        }
        if let Some(errors) = &mut self.errors {
            errors.scatter_last(&[], rows - errors.len());
            columns.push(errors.finish()?);
        }
        columns.extend(unknown);
        Ok(Some(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?))
    }
}

fn create_error_column() -> Column {
    let children = vec![
        Column::new("reason", ColumnType::Leaf(Scalar::Text)),
        Column::new("payload", ColumnType::Leaf(Scalar::Binary)),
    ];
    let mut column = Column::new(pulsar::ERROR, ColumnType::Struct(children));
    column.nullable = true;
    column
}
