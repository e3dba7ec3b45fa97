//! Converts Protobuf descriptors to a type graph.

use std::collections::HashMap;

use arrow_schema::TimeUnit::Nanosecond;
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value};

use crate::{
    DecimalType, IntType, Result, Scalar, Symbols,
    decimal_types::is_variable_scale_decimal,
    definition::{Definition, Field, Leaf, Name, Record, Representation, Type, TypeId},
    json::Json,
    limits::check_nesting,
};

const CONFLUENT_DECIMAL: &str = "confluent.type.Decimal";

/// Returns the type graph of `message`, and the descriptor of each type that represents a message.
pub(super) fn convert_message(message: &MessageDescriptor) -> Result<(Definition, HashMap<TypeId, MessageDescriptor>)> {
    let mut mapper =
        Mapper { definition: Definition::default(), visited_types: HashMap::new(), messages: HashMap::new() };
    // Only the top-level name is significant: renaming a nested type does not change the encoding.
    let root =
        mapper.add_record(message, Some(Name { full: message.full_name().to_owned(), aliases: Vec::new() }), 0)?;
    Ok((mapper.definition.with_root(root)?, mapper.messages))
}

struct Mapper {
    definition: Definition,
    visited_types: HashMap<String, TypeId>,
    messages: HashMap<TypeId, MessageDescriptor>,
}

impl Mapper {
    fn add_record(&mut self, message: &MessageDescriptor, name: Option<Name>, depth: usize) -> Result<TypeId> {
        check_nesting(depth)?;
        if let Some(&id) = self.visited_types.get(message.full_name()) {
            return Ok(id);
        }
        let id = self.definition.reserve();
        self.visited_types.insert(message.full_name().to_owned(), id);
        self.messages.insert(id, message.clone());
        let mut fields = Vec::new();
        for field in message.fields() {
            let is_declared = field.field_descriptor_proto().default_value.is_some();
            let default = (is_declared || !field.supports_presence()).then(|| Value::default_value_for_field(&field));
            let mut mapped = self.field(field.name(), &field.kind(), field.cardinality(), default.as_ref(), depth)?;
            if let Some(declared) = find_declared_decimal(&field) {
                mapped.ty = self.copy_with_decimal_type(mapped.ty, declared);
            }
            let nullable = field.supports_presence() && field.cardinality() == Cardinality::Optional;
            fields.push(Field {
                number: Some(field.number()),
                ty: self.definition.make_nullable_if(nullable, mapped.ty),
                ..mapped
            });
        }
        for extension in message.extensions() {
            let has_default = extension.field_descriptor_proto().default_value.is_some() || extension.is_list();
            let default = has_default.then(|| Value::default_value_for_extension(&extension));
            let is_taken = fields.iter().any(|field| field.name == extension.name());
            let name = if is_taken { format!("[{}]", extension.full_name()) } else { extension.name().to_owned() };
            let mapped = self.field(&name, &extension.kind(), extension.cardinality(), default.as_ref(), depth)?;
            fields.push(Field {
                number: Some(extension.number()),
                ty: self.definition.make_nullable_if(!extension.is_list(), mapped.ty),
                ..mapped
            });
        }
        self.definition.set(id, Type::Record(Record { name, fields }));
        Ok(id)
    }

    /// Returns a copy of a decimal record, or of a list of them, whose column has the `declared` type.
    fn copy_with_decimal_type(&mut self, id: TypeId, declared: DecimalType) -> TypeId {
        if let Type::List(item) = self.definition[id] {
            let item = self.copy_with_decimal_type(item, declared);
            return self.definition.add(Type::List(item));
        }
        let Some(descriptor) = self.messages.get(&id).cloned() else { return id };
        let copy = self.definition.add(self.definition[id].clone());
        self.definition.mark_decimal_record(copy, Scalar::from_decimal_type(declared));
        self.messages.insert(copy, descriptor);
        copy
    }

    fn field(
        &mut self,
        name: &str,
        kind: &Kind,
        cardinality: Cardinality,
        default: Option<&Value>,
        depth: usize,
    ) -> Result<Field> {
        let ty = match kind.as_message().filter(|message| message.is_map_entry()) {
            Some(entry) => {
                let key = self.value(&entry.map_entry_key_field().kind(), depth + 1)?;
                let value = self.value(&entry.map_entry_value_field().kind(), depth + 1)?;
                self.definition.add(Type::Map(key, value))
            }
            None if cardinality == Cardinality::Repeated => {
                let item = self.value(kind, depth + 1)?;
                self.definition.add(Type::List(item))
            }
            None => self.value(kind, depth)?,
        };
        Ok(Field { default: default.and_then(|value| convert_default(value, kind)), ..Field::new(name, ty) })
    }

    fn value(&mut self, kind: &Kind, depth: usize) -> Result<TypeId> {
        let scalar = match kind {
            Kind::Bool => Scalar::Boolean,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Scalar::Int(IntType::I32),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Scalar::Int(IntType::I64),
            Kind::Uint32 | Kind::Fixed32 => Scalar::Int(IntType::U32),
            Kind::Uint64 | Kind::Fixed64 => Scalar::Int(IntType::U64),
            Kind::Float => Scalar::Float32,
            Kind::Double => Scalar::Float64,
            Kind::String => Scalar::Text,
            Kind::Bytes => Scalar::Binary,
            Kind::Enum(symbols) => {
                let (names, numbers) = symbols
                    .enum_descriptor_proto()
                    .value
                    .iter()
                    .map(|value| (value.name().to_owned(), value.number()))
                    .unzip();
                Scalar::Enum(Symbols { names, default: None, numbers: Some(numbers) }.into())
            }
            Kind::Message(message) => return self.message(message, depth),
        };
        Ok(self.definition.add_scalar(scalar))
    }

    fn message(&mut self, message: &MessageDescriptor, depth: usize) -> Result<TypeId> {
        let time = |scalar| Type::Leaf(Leaf::with_representation(scalar, Representation::SecondsAndNanos));
        let ty = match (message.full_name().strip_prefix("google.protobuf."), message.get_field(1)) {
            (Some("Timestamp"), _) => time(Scalar::Timestamp { unit: Nanosecond, utc: true }),
            (Some("Duration"), _) => time(Scalar::Duration(Nanosecond)),
            (Some("Struct" | "Value" | "ListValue"), _) => Type::Leaf(Scalar::Json.into()),
            (Some(name), Some(inner))
                if name.ends_with("Value") && inner.name() == "value" && inner.kind().as_message().is_none() =>
            {
                return self.value(&inner.kind(), depth);
            }
            _ => {
                let id = self.add_record(message, None, depth + 1)?;
                if message.full_name() == CONFLUENT_DECIMAL || is_variable_scale_decimal(message.full_name()) {
                    self.definition.mark_decimal_record(id, Scalar::BigDecimal(None));
                }
                return Ok(id);
            }
        };
        let id = self.definition.add(ty);
        self.messages.insert(id, message.clone());
        Ok(id)
    }
}

/// Returns the type that Confluent's `ProtobufConverter` declares for a decimal in the option `confluent.field_meta`.
fn find_declared_decimal(field: &FieldDescriptor) -> Option<DecimalType> {
    field.kind().as_message().filter(|message| message.full_name() == CONFLUENT_DECIMAL)?;
    let options = field.options();
    let (_, meta) = options.extensions().find(|(extension, _)| extension.full_name() == "confluent.field_meta")?;
    let parameters = meta.as_message()?.get_field_by_name("params")?;
    let get_parameter = |name: &str| parameters.as_map()?.get(&MapKey::String(name.to_owned()))?.as_str();
    Some(DecimalType {
        precision: get_parameter("precision")?.parse().ok()?,
        scale: get_parameter("scale")?.parse().ok()?,
    })
}

fn convert_default(value: &Value, kind: &Kind) -> Option<Json> {
    Some(match value {
        Value::Bool(value) => Json::Bool(*value),
        Value::I32(value) => Json::number(value),
        Value::I64(value) => Json::number(value),
        Value::U32(value) => Json::number(value),
        Value::U64(value) => Json::number(value),
        Value::F32(value) => Json::Text(value.to_string()),
        Value::F64(value) => Json::Text(value.to_string()),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => Json::Text(bytes.iter().copied().map(char::from).collect()),
        Value::EnumNumber(number) => {
            kind.as_enum()?.enum_descriptor_proto().value.iter().find(|value| value.number() == *number)?.name().into()
        }
        Value::List(_) => Json::Array(Vec::new()),
        Value::Map(_) => Json::Object(Vec::new()),
        Value::Message(_) => return None,
    })
}
