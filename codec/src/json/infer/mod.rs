//! Schema inference for schemaless JSON. It succeeds for any valid JSON, and every inferred type is lossless.
//!
//! A type is open while the sample is observed, and can widen to any type, ultimately JSON text. It is frozen once
//! columns are derived from it, and then changes only in ways that keep earlier and later files readable together. A
//! value that a frozen type cannot represent is a conflict, and is stored in `__unknown`.
//!
//! These types are serialized in checkpoints, so their field names are a storage format.

mod columns;
mod numbers;
mod objects;
mod observe;

use numbers::NumberStats;
use objects::Object;
pub(crate) use observe::Observer;
use serde::{Deserialize, Serialize};

/// The column for messages that are not objects.
const MESSAGE_COLUMN: &str = "value";

/// In change events, the key whose values are observed as those of [`AFTER_KEY`].
const BEFORE_KEY: &str = "before";
const AFTER_KEY: &str = "after";

/// How schemaless JSON maps to columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum JsonLayout {
    /// The keys of a message are top-level columns. A key with the name of a metadata column is stored in `__unknown`.
    #[default]
    Flat,
    /// A message is one value of one column.
    OneColumn,
    /// The objects are rows, in which every key is a column.
    Rows,
    /// The messages are change events, whose `before` and `after` have one type.
    ChangeEvents,
}

/// The type of whole messages.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct MessageType {
    /// The messages that are objects.
    objects: InferredType,
    /// The other messages.
    values: InferredType,
    /// The keys of the top-level objects are ids, so those objects are maps in `values`.
    objects_are_values: bool,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct InferredType {
    pub(super) kind: Kind,
    #[serde(skip)]
    is_open: bool,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Kind {
    /// Only null has been observed.
    #[default]
    Null,
    Boolean,
    /// Numbers of an open type. Freezing chooses one of the five kinds below, or JSON text.
    #[serde(skip)]
    Number(NumberStats),
    /// Integers that a double represents exactly, so that the column can still widen to Float64.
    SafeInteger,
    Int64,
    UInt64,
    Double,
    /// A decimal of 38 digits, with this scale.
    Decimal(u8),
    String,
    /// Values of mixed types.
    Json,
    List(Box<InferredType>),
    Map(Box<InferredType>),
    Object(Object),
}

impl MessageType {
    /// Ends the observation of a sample.
    pub(crate) fn freeze(&mut self, layout: JsonLayout) {
        self.convert_root_to_map(layout);
        match &mut self.objects.kind {
            Kind::Object(object) => {
                object.freeze_fields();
                if layout == JsonLayout::ChangeEvents {
                    object.copy_field_type(AFTER_KEY, BEFORE_KEY);
                }
            }
            _ => self.objects.freeze(),
        }
        self.objects.is_open = false;
        self.values.freeze();
    }

    /// Returns the frozen type for a fixed schema, in which no column has Arrow's null type.
    pub(super) fn into_fixed(mut self) -> Self {
        self.objects.children_mut().for_each(InferredType::make_fixed);
        self.values.make_fixed();
        self
    }

    /// The fields of the top-level objects.
    pub(super) fn get_fields(&self) -> &[(String, InferredType)] {
        if let Kind::Object(object) = &self.objects.kind { object.get_fields() } else { &[] }
    }

    pub(super) fn get_value_type(&self) -> &InferredType {
        &self.values
    }

    pub(crate) fn has_empty_objects(&self) -> bool {
        self.objects.has_empty_objects() || self.values.has_empty_objects()
    }

    fn convert_root_to_map(&mut self, layout: JsonLayout) {
        let has_id_keys = matches!(&self.objects.kind, Kind::Object(object) if object.has_id_keys_at_root());
        if has_id_keys && layout != JsonLayout::Rows && self.objects.is_open && self.values.can_change() {
            let mut map = std::mem::take(&mut self.objects);
            map.convert_to_map();
            self.values.join(map);
            self.objects_are_values = true;
        }
    }

    fn count_fields(&self) -> usize {
        self.objects.count_fields() + self.values.count_fields()
    }
}

impl InferredType {
    fn open(kind: Kind) -> Self {
        Self { kind, is_open: true }
    }

    /// Returns true if the type can still change to any other type.
    fn can_change(&self) -> bool {
        self.is_open || matches!(self.kind, Kind::Null)
    }

    fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        let (item, fields) = match &mut self.kind {
            Kind::List(item) | Kind::Map(item) => (Some(&mut **item), None),
            Kind::Object(object) => (None, Some(object.field_types_mut())),
            _ => (None, None),
        };
        item.into_iter().chain(fields.into_iter().flatten())
    }

    fn count_fields(&self) -> usize {
        match &self.kind {
            Kind::List(item) | Kind::Map(item) => item.count_fields(),
            Kind::Object(object) => {
                let fields = object.get_fields().iter().map(|(_, field)| 1 + field.count_fields());
                object.other_values.count_fields() + fields.sum::<usize>()
            }
            _ => 0,
        }
    }

    fn has_empty_objects(&self) -> bool {
        match &self.kind {
            Kind::List(item) | Kind::Map(item) => item.has_empty_objects(),
            Kind::Object(object) => {
                object.get_fields().is_empty() || object.get_fields().iter().any(|(_, field)| field.has_empty_objects())
            }
            _ => false,
        }
    }

    fn freeze(&mut self) {
        if self.is_open && matches!(&self.kind, Kind::Object(object) if object.has_id_keys()) {
            self.convert_to_map();
        }
        match &mut self.kind {
            Kind::Number(stats) => self.kind = stats.choose_kind(),
            Kind::List(item) | Kind::Map(item) => item.freeze(),
            Kind::Object(object) => object.freeze_fields(),
            _ => {}
        }
        self.is_open = false;
    }

    fn make_fixed(&mut self) {
        match &self.kind {
            Kind::SafeInteger => self.kind = Kind::Int64,
            // Parquet does not support empty structs.
            Kind::Object(object) if object.get_fields().is_empty() => self.kind = Kind::Json,
            _ => self.children_mut().for_each(Self::make_fixed),
        }
    }

    /// Converts an open object to a map whose value type is the join of all field types.
    fn convert_to_map(&mut self) {
        let Kind::Object(object) = &mut self.kind else { return };
        let mut value = std::mem::take(&mut *object.other_values);
        self.children_mut().for_each(|field| value.join(std::mem::take(field)));
        self.kind = Kind::Map(value.into());
    }

    /// Widens an open type to also represent the values of `other`.
    fn join(&mut self, mut other: Self) {
        match (&mut self.kind, &mut other.kind) {
            (_, Kind::Null) | (Kind::Boolean, Kind::Boolean) | (Kind::String, Kind::String) => {}
            (Kind::Null, _) => *self = other,
            (Kind::Number(stats), Kind::Number(more)) => *stats = stats.join(*more),
            (Kind::String, Kind::Number(stats)) | (Kind::Number(stats), Kind::String) if stats.has_only_strings() => {
                self.kind = Kind::String
            }
            (Kind::List(item), Kind::List(more)) | (Kind::Map(item), Kind::Map(more)) => {
                item.join(std::mem::take(more))
            }
            (Kind::Object(object), Kind::Object(more)) => object.join(std::mem::take(more)),
            (Kind::Map(_), Kind::Object(_)) => {
                other.convert_to_map();
                self.join(other);
            }
            (Kind::Object(_), Kind::Map(_)) => {
                self.convert_to_map();
                self.join(other);
            }
            _ => self.kind = Kind::Json,
        }
    }
}
