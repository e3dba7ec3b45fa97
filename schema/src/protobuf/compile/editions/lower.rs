//! Expresses the features of an edition with labels, types and options.
//!
//! Only proto3 has implicit presence. prost-reflect accepts defaults, groups and required fields there too.

use prost_reflect::{
    DescriptorPool, DynamicMessage, ReflectMessage, Value,
    prost_types::{
        FieldDescriptorProto,
        field_descriptor_proto::{Label, Type},
    },
};

use super::{get_child_mut, get_children_mut};
use crate::{Result, SchemaError};

const IMPLICIT: i32 = 2;
const LEGACY_REQUIRED: i32 = 3;
const EXPANDED: i32 = 2;
const DELIMITED: i32 = 2;

/// The features that affect the encoding. An unset one has the default: explicit presence, packed, length-prefixed.
#[derive(Clone, Copy, Default)]
struct Features {
    field_presence: Option<i32>,
    repeated_field_encoding: Option<i32>,
    message_encoding: Option<i32>,
}

impl Features {
    /// Returns the features overridden by those in the options of `descriptor`.
    fn with_options_of(self, descriptor: &DynamicMessage) -> Self {
        let get_feature = |name: &str| {
            let options = descriptor.get_field_by_name("options")?;
            let features = options.as_message()?.get_field_by_name("features")?;
            let features = features.as_message().filter(|features| features.has_field_by_name(name))?;
            features.get_field_by_name(name)?.as_enum_number()
        };
        Self {
            field_presence: get_feature("field_presence").or(self.field_presence),
            repeated_field_encoding: get_feature("repeated_field_encoding").or(self.repeated_field_encoding),
            message_encoding: get_feature("message_encoding").or(self.message_encoding),
        }
    }
}

/// Lowers the descriptor `file`, whose type names are resolved in `pool`.
pub(super) fn lower_features(file: &mut DynamicMessage, pool: &DescriptorPool) -> Result<()> {
    let mut lowering = Lowering { pool, has_implicit_presence: false };
    lowering.lower_scope(file, Features::default())?;
    if lowering.has_implicit_presence {
        start_enums_with_zero(file);
    }
    let syntax = if lowering.has_implicit_presence { "proto3" } else { "proto2" };
    file.set_field_by_name("syntax", Value::String(syntax.to_owned()));
    Ok(())
}

struct Lowering<'a> {
    pool: &'a DescriptorPool,
    has_implicit_presence: bool,
}

impl Lowering<'_> {
    /// Lowers a file or a message.
    fn lower_scope(&mut self, scope: &mut DynamicMessage, inherited: Features) -> Result<()> {
        let features = inherited.with_options_of(scope);
        for list in ["field", "extension"] {
            get_children_mut(scope, list).try_for_each(|field| self.lower_field(field, features))?;
        }
        for list in ["message_type", "nested_type"] {
            for message in get_children_mut(scope, list).filter(|message| !is_map_entry(message)) {
                self.lower_scope(message, features)?;
            }
        }
        Ok(())
    }

    fn lower_field(&mut self, field: &mut DynamicMessage, inherited: Features) -> Result<()> {
        let features = inherited.with_options_of(field);
        let declared: FieldDescriptorProto = field.transcode_to().unwrap_or_default();
        let message_type = self.pool.get_message_by_name(declared.type_name());
        if features.message_encoding == Some(DELIMITED) && message_type.as_ref().is_some_and(|ty| !ty.is_map_entry()) {
            field.set_field_by_name("type", Value::EnumNumber(Type::Group.into()));
        }
        if declared.label() == Label::Repeated {
            if let Some(options) = get_child_mut(field, "options") {
                options.set_field_by_name("packed", Value::Bool(features.repeated_field_encoding != Some(EXPANDED)));
            }
            return Ok(());
        }
        if declared.oneof_index.is_some() || declared.extendee.is_some() {
            return Ok(());
        }
        if features.field_presence == Some(LEGACY_REQUIRED) {
            field.set_field_by_name("label", Value::EnumNumber(Label::Required.into()));
        }
        if features.field_presence != Some(IMPLICIT) || message_type.is_some() {
            field.set_field_by_name("proto3_optional", Value::Bool(true));
        } else if declared.default_value.is_some() {
            return Err(SchemaError::invalid("a field with implicit presence cannot have a default")
                .with_parent_field(declared.name()));
        } else {
            self.has_implicit_presence = true;
        }
        Ok(())
    }
}

fn is_map_entry(message: &DynamicMessage) -> bool {
    let get_flag = || message.get_field_by_name("options")?.as_message()?.get_field_by_name("map_entry")?.as_bool();
    get_flag() == Some(true)
}

/// Makes zero the first value of each closed enum, as proto3 requires. An added value is named by its digits, like any unknown number.
fn start_enums_with_zero(scope: &mut DynamicMessage) {
    // The values of sibling enums share a namespace.
    let mut added_name = String::new();
    for enum_type in get_children_mut(scope, "enum_type") {
        let Some(values) = enum_type.get_field_by_name_mut("value").and_then(Value::as_list_mut) else { continue };
        let get_number = |value: &Value| value.as_message()?.get_field_by_name("number")?.as_i32();
        if let Some(index) = values.iter().position(|value| get_number(value) == Some(0)) {
            values[..=index].rotate_right(1);
        } else if let Some(first) = values.first().and_then(Value::as_message) {
            added_name.push('0');
            let mut zero = DynamicMessage::new(first.descriptor());
            zero.set_field_by_name("name", Value::String(added_name.clone()));
            zero.set_field_by_name("number", Value::I32(0));
            values.insert(0, Value::Message(zero));
            enum_type.clear_field_by_name("reserved_range");
        }
    }
    for list in ["message_type", "nested_type"] {
        get_children_mut(scope, list).for_each(start_enums_with_zero);
    }
}
