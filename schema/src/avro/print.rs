//! Formats a type graph as Avro schema JSON.

use std::{collections::HashSet, fmt::Write};

use crate::{
    DecimalType, Scalar,
    definition::{Definition, Field, Leaf, Name, Type, TypeId},
    json::Json,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// The Parsing Canonical Form.
    Canonical,
    /// A form that a validating parser accepts.
    Strict { defaults: bool },
}

pub(super) fn format_schema(definition: &Definition, style: Style) -> Json {
    Printer { definition, style, written: HashSet::new() }.print(definition.root())
}

/// Returns the `logicalType` attribute of `scalar` and its parameters.
pub(super) fn create_logical_type_attributes(scalar: &Scalar) -> Vec<(&'static str, Json)> {
    let named = |name: &str| ("logicalType", Json::from(name));
    if let Some(DecimalType { precision, scale }) = scalar.get_declared_decimal() {
        return vec![named("decimal"), ("precision", Json::number(precision)), ("scale", Json::number(scale))];
    }
    match *scalar {
        Scalar::BigDecimal(_)
        | Scalar::Date
        | Scalar::Time(_)
        | Scalar::Timestamp { .. }
        | Scalar::Duration(_)
        | Scalar::Interval => {
            vec![named(&scalar.to_string())]
        }
        _ => Vec::new(),
    }
}

pub(super) fn to_serde(json: &Json) -> serde_json::Value {
    match json {
        Json::Array(items) => items.iter().map(to_serde).collect(),
        Json::Object(members) => members.iter().map(|(key, value)| (key.clone(), to_serde(value))).collect(),
        leaf => serde_json::from_str(&leaf.to_string()).unwrap_or_default(),
    }
}

struct Printer<'a> {
    definition: &'a Definition,
    style: Style,
    written: HashSet<TypeId>,
}

impl Printer<'_> {
    fn print(&mut self, id: TypeId) -> Json {
        let name = match &self.definition[id] {
            Type::Leaf(leaf) => leaf.name.as_ref(),
            Type::Record(record) => record.name.as_ref(),
            _ => None,
        };
        let mut members = Vec::new();
        if let Some(name) = name {
            if !self.written.insert(id) {
                return self.format_type_name(&name.full);
            }
            members.push(("name", self.format_type_name(&name.full)));
            members.extend(self.format_aliases(name));
        }
        match &self.definition[id] {
            Type::Union(branches) => return Json::Array(branches.iter().map(|&branch| self.print(branch)).collect()),
            Type::List(item) => members.extend([("type", "array".into()), ("items", self.print(*item))]),
            Type::Map(_, value) => members.extend([("type", "map".into()), ("values", self.print(*value))]),
            Type::Record(record) => {
                let fields = record.fields.iter().map(|field| self.format_field(field)).collect();
                members.extend([("type", "record".into()), ("fields", Json::Array(fields))]);
            }
            Type::Leaf(leaf) => members.extend(self.format_leaf(leaf)),
        }
        if members.len() == 1 { members.remove(0).1 } else { Json::object(members) }
    }

    fn format_leaf(&self, leaf: &Leaf) -> Vec<(&'static str, Json)> {
        let mut members = vec![("type", leaf.avro_type_name().into())];
        members.extend(leaf.fixed_size().map(|size| ("size", Json::number(size))));
        if let Scalar::Enum(symbols) = &leaf.scalar {
            members.push(("symbols", self.format_names(&symbols.names)));
            let default = symbols.default.as_ref().filter(|_| self.style != Style::Canonical);
            if let Some(symbol) = default {
                members.push(("default", Json::Text(self.format_name(symbol))));
            }
        }
        if self.style != Style::Canonical {
            members.extend(create_logical_type_attributes(&leaf.scalar));
        }
        members
    }

    fn format_field(&mut self, field: &Field) -> Json {
        let mut members = vec![("name", Json::Text(self.format_name(&field.name))), ("type", self.print(field.ty))];
        if let Style::Strict { defaults } = self.style {
            if defaults && let Some(default) = &field.default {
                members.push(("default", default.clone()));
            }
            if !field.aliases.is_empty() {
                members.push(("aliases", self.format_names(&field.aliases)));
            }
        }
        Json::object(members)
    }

    fn format_aliases(&self, name: &Name) -> Option<(&'static str, Json)> {
        let has_aliases = self.style != Style::Canonical && !name.aliases.is_empty();
        has_aliases
            .then(|| ("aliases", Json::Array(name.aliases.iter().map(|alias| self.format_type_name(alias)).collect())))
    }

    fn format_type_name(&self, full_name: &str) -> Json {
        let name = full_name.split('.').map(|segment| self.format_name(segment)).collect::<Vec<_>>().join(".");
        // A leading dot prevents a name with no namespace from inheriting the enclosing one.
        let dot = if self.style != Style::Canonical && !name.contains('.') { "." } else { "" };
        Json::Text(format!("{dot}{name}"))
    }

    fn format_names(&self, names: &[String]) -> Json {
        Json::Array(names.iter().map(|name| Json::Text(self.format_name(name))).collect())
    }

    fn format_name(&self, name: &str) -> String {
        let mut valid_name = String::new();
        for character in name.chars() {
            if self.style == Style::Canonical
                || character == '_'
                || character.is_ascii_alphabetic()
                || (character.is_ascii_digit() && !valid_name.is_empty())
            {
                valid_name.push(character);
            } else {
                let _ = write!(valid_name, "_x{:X}_", u32::from(character));
            }
        }
        valid_name
    }
}
