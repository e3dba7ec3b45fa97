//! Parses the structure of a JSON Schema. Constraints such as `minimum` are not enforced.

use std::collections::{HashMap, HashSet};

use arrow_schema::TimeUnit::Microsecond;

use super::{
    Json, connect,
    link::{DEFINITIONS, LinkedDocument, get_child, is_meta_schema, parse_pointer},
};
use crate::{
    IntType, Result, Scalar, SchemaError,
    decimal_types::is_variable_scale_decimal,
    definition::{Definition, Field, Leaf, Record, Representation, Type, TypeId},
    limits::{NodeCounter, check_nesting},
};

/// Every object is a valid JSON Schema, so detection requires one of these keywords.
pub(crate) fn has_type_keyword(json: &Json) -> bool {
    ["type", "$schema", "$ref", "properties", "allOf", "oneOf", "anyOf"].iter().any(|key| json.get(key).is_some())
}

pub(crate) fn is_schema(json: &Json) -> bool {
    let keywords = ["$schema", "$id", "$ref", "properties", "allOf", "oneOf", "anyOf"];
    match json.get_str("type") {
        Some("record" | "error" | "enum" | "fixed" | "map") => false,
        Some("object" | "integer" | "number") => true,
        _ if keywords.iter().any(|keyword| json.get(keyword).is_some()) => true,
        Some("array") => json.get("items").is_none_or(is_schema),
        Some(_) => false,
        None => match json.get("type") {
            Some(Json::Array(types)) => types.iter().all(|name| name.as_str().is_some()),
            Some(_) => false,
            None => matches!(json, Json::Object(_) | Json::Bool(true)),
        },
    }
}

/// Returns one document that contains the schema and all of its references.
pub(super) fn bundle(text: &str, references: &[(&str, &str)]) -> Result<Json> {
    let mut document = Json::parse_or_yaml(text)?;
    if let (Json::Object(members), [_, ..]) = (&mut document, references) {
        let mut definitions = members
            .extract_if(.., |(key, _)| key == DEFINITIONS)
            .last()
            .map_or(Vec::new(), |(_, existing)| existing.members().to_vec());
        for &(name, text) in references {
            let mut definition = Json::parse_or_yaml(text)?;
            // Setting `$id` to the name lets other validators resolve the reference.
            if let (None, Json::Object(members)) = (definition.get("$id").cloned(), &mut definition) {
                members.push(("$id".to_owned(), name.into()));
            }
            definitions.push((name.to_owned(), definition));
        }
        members.push((DEFINITIONS.to_owned(), Json::Object(definitions)));
    }
    Ok(document)
}

pub(super) fn parse(linked: &LinkedDocument) -> Result<Definition> {
    let document = &linked.json;
    let mut parser = Parser {
        linked,
        definition: Definition::default(),
        visited_types: HashMap::new(),
        node_counter: NodeCounter::default(),
    };
    let (root, nullable) = parser.add(&[Subschema { schema: document, document }], &[], 0)?;
    let nullable = nullable && !matches!(parser.definition[root], Type::Record(_));
    let root = parser.definition.make_nullable_if(nullable, root);
    parser.definition.with_root(root)
}

/// A subschema, and the enclosing document that declares its draft.
#[derive(Clone, Copy)]
struct Subschema<'a> {
    schema: &'a Json,
    document: &'a Json,
}

impl<'a> Subschema<'a> {
    fn with_schema(self, schema: &'a Json) -> Self {
        Self { schema, ..self }
    }

    fn get(self, key: &str) -> Option<Self> {
        Some(self.with_schema(self.schema.get(key)?))
    }
}

/// All subschemas that a value must satisfy, with `$ref` and `allOf` resolved.
#[derive(Default)]
struct Constraints<'a> {
    all: Vec<Subschema<'a>>,
    /// The subschemas that apply to only some values, such as `then`.
    conditional: Vec<Subschema<'a>>,
    /// Whether a `oneOf` or `anyOf` has a null branch.
    has_null_branch: bool,
    /// Whether a `oneOf` or `anyOf` has several non-null branches.
    has_choice: bool,
}

impl<'a> Constraints<'a> {
    fn get_all(&self, key: &'static str) -> impl Iterator<Item = Subschema<'a>> {
        self.all.iter().filter_map(move |subschema| subschema.get(key))
    }

    fn get_all_conditional(&self, key: &'static str) -> Vec<Subschema<'a>> {
        let found = self.conditional.iter().filter_map(|subschema| subschema.get(key));
        found.filter(|subschema| !subschema.schema.members().is_empty()).collect()
    }

    fn get_string(&self, key: &'static str) -> Option<&'a str> {
        self.get_all(key).find_map(|subschema| subschema.schema.as_str())
    }

    /// Returns the JSON types that every subschema allows, or `None` if none declares a type.
    fn types(&self) -> Option<Vec<&'a str>> {
        let allows = |types: &[&str], name| types.contains(&name) || (name == "integer" && types.contains(&"number"));
        self.all.iter().filter_map(|subschema| declared_types(subschema.schema)).reduce(|a, b| {
            let mut both: Vec<_> =
                a.iter().chain(&b).copied().filter(|name| allows(&a, name) && allows(&b, name)).collect();
            both.sort_unstable();
            both.dedup();
            both
        })
    }
}

fn declared_types(schema: &Json) -> Option<Vec<&str>> {
    let get_json_type = |value: &Json| match value {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(text) if text.parse::<i64>().is_ok() => "integer",
        Json::Number(_) => "number",
        Json::Text(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    };
    let mut types: Vec<&str> = match (schema.get("type"), schema.get("enum"), schema.get("const")) {
        (Some(Json::Text(name)), ..) => vec![name],
        (Some(Json::Array(names)), ..) => names.iter().map(|name| name.as_str().unwrap_or("null")).collect(),
        (_, Some(values), _) => values.items().iter().map(get_json_type).collect(),
        (_, _, Some(value)) => vec![get_json_type(value)],
        _ => return None,
    };
    types.sort_unstable();
    types.dedup();
    Some(types)
}

struct Parser<'a> {
    linked: &'a LinkedDocument,
    definition: Definition,
    /// The types visited so far, keyed by the subschemas that define them, for detecting recursion.
    visited_types: HashMap<Vec<*const Json>, TypeId>,
    node_counter: NodeCounter,
}

impl<'a> Parser<'a> {
    /// Adds the type of a value that satisfies all of `subschemas`. Returns its id and whether it is nullable.
    ///
    /// The subschemas in `conditional` apply only to some values, so they only add nullable properties.
    fn add(
        &mut self,
        subschemas: &[Subschema<'a>],
        conditional: &[Subschema<'a>],
        depth: usize,
    ) -> Result<(TypeId, bool)> {
        check_nesting(depth)?;
        let mut constraints = self.collect_constraints(subschemas)?;
        constraints.conditional.extend(conditional);
        self.expand_conditional(&mut constraints)?;
        let implied = || {
            let has_keyword =
                |key| constraints.get_all(key).next().is_some() || !constraints.get_all_conditional(key).is_empty();
            [("properties", "object"), ("items", "array")].into_iter().find(|(key, _)| has_keyword(key))
        };
        let mut types = constraints.types().unwrap_or_else(|| implied().map(|(_, name)| name).into_iter().collect());
        let nullable = constraints.has_null_branch
            || types.contains(&"null")
            || constraints.get_all("nullable").any(|flag| *flag.schema == Json::Bool(true));
        let only_null = types == ["null"];
        types.retain(|&name| name != "null");
        let id = match types[..] {
            [] if only_null => Some(self.definition.add_scalar(Scalar::Null)),
            ["object"] => self.add_object(&constraints, depth)?,
            ["array"] => Some(self.add_array(&constraints, depth)?),
            ["integer", "number"] => Some(self.definition.add_scalar(Scalar::Float64)),
            [name] => Some(self.definition.add(Type::Leaf(parse_scalar(name, &constraints)?))),
            _ => None,
        };
        Ok(match id {
            Some(id) => (id, nullable),
            None => (self.definition.add_scalar(Scalar::Json), true),
        })
    }

    fn collect_constraints(&mut self, subschemas: &[Subschema<'a>]) -> Result<Constraints<'a>> {
        let mut constraints = Constraints::default();
        subschemas.iter().try_for_each(|&subschema| self.collect(subschema, &mut constraints, 0))?;
        Ok(constraints)
    }

    /// Follows `$ref`, `allOf` and further conditions within the conditional subschemas.
    fn expand_conditional(&mut self, constraints: &mut Constraints<'a>) -> Result<()> {
        let mut expanded =
            Constraints { conditional: std::mem::take(&mut constraints.conditional), ..Constraints::default() };
        let mut visited = HashSet::new();
        let mut index = 0;
        while let Some(&subschema) = expanded.conditional.get(index) {
            if visited.insert(std::ptr::from_ref(subschema.schema)) {
                self.collect(subschema, &mut expanded, 0)?;
            }
            index += 1;
        }
        constraints.conditional = expanded.all;
        Ok(())
    }

    /// Returns true if the document's draft specifies that the siblings of `$ref` are ignored.
    fn ignores_ref_siblings(&mut self, subschema: Subschema<'a>, target: Subschema<'a>, depth: usize) -> Result<bool> {
        if let Some(draft) = subschema.document.get_str("$schema") {
            return Ok(draft.contains("draft-0"));
        }
        // Under a later draft no value would satisfy types that contradict each other.
        if declared_types(subschema.schema).is_none() {
            return Ok(false);
        }
        let mut constraints = Constraints::default();
        self.collect(target, &mut constraints, depth + 1)?;
        constraints.all.push(subschema);
        Ok(constraints.types().is_some_and(|types| types.is_empty()))
    }

    fn collect(&mut self, subschema: Subschema<'a>, constraints: &mut Constraints<'a>, depth: usize) -> Result<()> {
        check_nesting(depth)?;
        self.node_counter.increment()?;
        if constraints.all.iter().any(|visited| std::ptr::eq(visited.schema, subschema.schema)) {
            return Ok(());
        }
        // A reference to the meta-schema describes a value that is itself a schema, and so has no fixed structure.
        if let Some(reference) = subschema.schema.get_str("$ref").filter(|reference| !is_meta_schema(reference)) {
            let target = self.resolve_reference(reference)?;
            self.collect(target, constraints, depth + 1)?;
            if self.ignores_ref_siblings(subschema, target, depth)? {
                constraints.has_null_branch |= subschema.schema.get("nullable") == Some(&Json::Bool(true));
                return Ok(());
            }
        }
        constraints.conditional.extend(["if", "then", "else"].into_iter().filter_map(|keyword| subschema.get(keyword)));
        for dependencies in
            ["dependentSchemas", "dependencies"].into_iter().filter_map(|keyword| subschema.get(keyword))
        {
            constraints
                .conditional
                .extend(dependencies.schema.members().iter().map(|(_, schema)| subschema.with_schema(schema)));
        }
        for conjunct in subschema.schema.get_items("allOf") {
            self.collect(subschema.with_schema(conjunct), constraints, depth + 1)?;
        }
        for branches in [subschema.schema.get_items("oneOf"), subschema.schema.get_items("anyOf")] {
            let (nulls, others): (Vec<_>, Vec<_>) =
                branches.iter().partition(|branch| declared_types(branch) == Some(vec!["null"]));
            constraints.has_null_branch |= !nulls.is_empty();
            let same_leaf = |branch: &&Json| {
                let types = declared_types(branch);
                types.as_ref().is_some_and(|types| !types.contains(&"object") && !types.contains(&"array"))
                    && (types, branch.get("format")) == (declared_types(others[0]), others[0].get("format"))
            };
            if others.len() == 1 || (others.len() > 1 && others.iter().all(same_leaf)) {
                self.collect(subschema.with_schema(others[0]), constraints, depth + 1)?;
            } else {
                // Branches that contain only `required` do not affect the type.
                constraints.has_choice |=
                    others.iter().any(|branch| branch.members().iter().any(|(key, _)| key != "required"));
            }
        }
        constraints.all.push(subschema);
        Ok(())
    }

    fn resolve_reference(&self, reference: &str) -> Result<Subschema<'a>> {
        if let Some(error) = self.linked.unresolved.get(reference) {
            return Err(error.clone());
        }
        let missing = || SchemaError::invalid(format!("`$ref` target `{reference}` was not found in the schema"));
        let mut target = Subschema { schema: &self.linked.json, document: &self.linked.json };
        for step in parse_pointer(reference.strip_prefix('#').ok_or_else(missing)?) {
            target.schema = get_child(target.schema, &step).ok_or_else(missing)?;
            if target.schema.get_str("$schema").is_some() {
                target.document = target.schema;
            }
        }
        Ok(target)
    }

    fn add_array(&mut self, constraints: &Constraints<'a>, depth: usize) -> Result<TypeId> {
        let is_tuple = constraints.get_all("prefixItems").next().is_some()
            || constraints.get_all("items").any(|items| matches!(items.schema, Json::Array(_)));
        let items: Vec<_> = constraints.get_all("items").filter(|_| !is_tuple && !constraints.has_choice).collect();
        self.add_container(&items, &constraints.get_all_conditional("items"), depth, |_, item| Type::List(item))
    }

    /// Adds a list or a map. A recursive one has no record at which to stop expansion, so its inner occurrence is JSON text.
    fn add_container(
        &mut self,
        items: &[Subschema<'a>],
        conditional: &[Subschema<'a>],
        depth: usize,
        make: impl FnOnce(&mut Definition, TypeId) -> Type,
    ) -> Result<TypeId> {
        let key: Vec<_> = items.iter().map(|subschema| std::ptr::from_ref(subschema.schema)).collect();
        if let Some(&text) = self.visited_types.get(&key) {
            return Ok(text);
        }
        let text = self.definition.add_scalar(Scalar::Json);
        self.visited_types.insert(key.clone(), text);
        let (item, nullable) = self.add(items, conditional, depth + 1)?;
        let item = self.definition.make_nullable_if(nullable, item);
        self.visited_types.remove(&key);
        let ty = make(&mut self.definition, item);
        Ok(self.definition.add(ty))
    }

    /// Adds a record or a map. Returns `None` for an object with no fixed structure.
    fn add_object(&mut self, constraints: &Constraints<'a>, depth: usize) -> Result<Option<TypeId>> {
        let lists: Vec<_> =
            constraints.get_all("properties").filter(|list| !list.schema.members().is_empty()).collect();
        let conditional = constraints.get_all_conditional("properties");
        let others: Vec<_> =
            constraints.get_all("additionalProperties").filter(|other| !other.schema.members().is_empty()).collect();
        let is_closed = constraints.get_all("additionalProperties").any(|other| *other.schema == Json::Bool(false));
        if constraints.has_choice || constraints.get_all("patternProperties").next().is_some() {
            return Ok(None);
        }
        if !others.is_empty() {
            // With both `properties` and typed `additionalProperties`, a map is valid only if all have the same type.
            let value_type =
                others[0].schema.get("type").filter(|name| !matches!(name.as_str(), Some("object" | "array")));
            let mut named = lists.iter().flat_map(|list| list.schema.members());
            if !named.all(|(_, schema)| value_type.is_some() && schema.get("type") == value_type) {
                return Ok(None);
            }
            return self
                .add_container(&others, &[], depth, |types, value| Type::Map(types.add_scalar(Scalar::Text), value))
                .map(Some);
        }
        if lists.is_empty() && conditional.is_empty() && !is_closed {
            return Ok(None);
        }
        let key = lists.iter().chain(&conditional).copied().chain(constraints.get_all("required"));
        let key = key.map(|subschema| std::ptr::from_ref(subschema.schema));
        let key: Vec<_> = key.chain([std::ptr::null()]).collect();
        if let Some(&id) = self.visited_types.get(&key) {
            return Ok(Some(id));
        }
        let id = self.definition.reserve();
        self.visited_types.insert(key, id);
        let required =
            constraints.get_all("required").flat_map(|names| names.schema.items()).filter_map(Json::as_str).collect();
        let fields = self.add_fields(&lists, &conditional, &required, depth)?;
        self.definition.set(id, Type::Record(Record { name: None, fields }));
        if constraints.get_string("title").is_some_and(is_variable_scale_decimal) {
            self.definition.mark_decimal_record(id, Scalar::BigDecimal(None));
        }
        Ok(Some(id))
    }

    fn add_fields(
        &mut self,
        lists: &[Subschema<'a>],
        conditional_lists: &[Subschema<'a>],
        required: &HashSet<&str>,
        depth: usize,
    ) -> Result<Vec<Field>> {
        let mut properties: Vec<Property<'a>> = Vec::new();
        let mut indexes = HashMap::new();
        for (list_index, list) in lists.iter().chain(conditional_lists).enumerate() {
            for (name, schema) in list.schema.members() {
                let index = *indexes.entry(name).or_insert_with(|| {
                    properties.push(Property { name, always: Vec::new(), conditional: Vec::new() });
                    properties.len() - 1
                });
                let Property { always, conditional, .. } = &mut properties[index];
                if list_index < lists.len() { always } else { conditional }.push(list.with_schema(schema));
            }
        }
        // Confluent's `JsonSchemaConverter` lists the properties in hash order.
        properties.sort_by_key(|property| {
            property
                .always
                .iter()
                .find_map(|subschema| subschema.schema.get_integer("connect.index"))
                .unwrap_or(u32::MAX)
        });
        let field = |property: &Property<'a>| {
            let is_required = required.contains(property.name);
            self.add_field(property, is_required, depth + 1).map_err(|error| error.with_parent_field(property.name))
        };
        properties.iter().map(field).collect()
    }

    fn add_field(&mut self, property: &Property<'a>, is_required: bool, depth: usize) -> Result<Field> {
        let Property { name, always, conditional } = property;
        let constraints = self.collect_constraints(always)?;
        let (id, nullable) = if always.is_empty() {
            self.add_conditional(conditional, depth)?
        } else {
            self.add(always, conditional, depth)?
        };
        let is_base64 = constraints.get_string("connect.type") == Some("bytes")
            || matches!(&self.definition[id], Type::Leaf(leaf) if leaf.representation.reads_base64());
        let default = match constraints.get_all("default").last().map(|default| default.schema) {
            Some(Json::Text(text)) if is_base64 => connect::convert_base64_default(text),
            Some(default) if self.definition.get_decimal_record(id).is_some() => {
                connect::convert_decimal_record_default(default)
            }
            other => other.cloned(),
        };
        // An omitted field that has a default would be decoded as that default.
        let omits_null = !is_required && !nullable && default.is_none();
        Ok(Field {
            default,
            omits_null,
            ..Field::new(*name, self.definition.make_nullable_if(nullable || !is_required, id))
        })
    }

    /// Adds the type of a property that only conditional subschemas declare. It is JSON text where they disagree.
    fn add_conditional(&mut self, declarations: &[Subschema<'a>], depth: usize) -> Result<(TypeId, bool)> {
        let mut typed = Vec::new();
        for &declaration in declarations {
            let constraints = self.collect_constraints(&[declaration])?;
            if let Some(types) = constraints.types() {
                typed.push((declaration, (types, constraints.get_string("format"))));
            }
        }
        let mut selected = typed.first().map(|(declaration, _)| *declaration);
        if let [(_, first), _, ..] = &typed[..] {
            let is_container = first.0.iter().any(|name| matches!(*name, "object" | "array"));
            if is_container || typed.iter().any(|(_, other)| other != first) {
                selected = None;
            }
        }
        match selected {
            Some(declaration) => self.add(&[declaration], &[], depth),
            None => Ok((self.definition.add_scalar(Scalar::Json), true)),
        }
    }
}

/// The subschemas that declare one property of an object.
struct Property<'a> {
    name: &'a str,
    always: Vec<Subschema<'a>>,
    conditional: Vec<Subschema<'a>>,
}

/// Confluent's `JsonSchemaConverter` puts Connect's name for a decimal, a date or a time in `title`.
fn find_connect_type(json_type: &str, constraints: &Constraints<'_>) -> Option<Leaf> {
    let parameters = constraints.get_all("connect.parameters").next().map(|parameters| parameters.schema);
    let underlying_types: &[&str] = match json_type {
        "integer" => &["int", "long", "bytes"],
        "number" => &["bytes"],
        "string" => &["string", "bytes"],
        _ => &[],
    };
    let leaf = constraints.get_all("title").filter_map(|title| title.schema.as_str()).find_map(|title| {
        underlying_types.iter().find_map(|underlying| connect::find_logical_type(title, parameters, underlying))
    })?;
    let is_number = leaf.representation == Representation::Base64 && json_type != "string";
    Some(if is_number { Leaf { representation: Representation::NumberOrBase64, ..leaf } } else { leaf })
}

fn parse_scalar(name: &str, constraints: &Constraints<'_>) -> Result<Leaf> {
    let string_leaf = |scalar| Leaf::with_representation(scalar, Representation::Text);
    let is_u64_max =
        |bound: Subschema<'_>| matches!(bound.schema, Json::Number(text) if text == "18446744073709551615");
    if let Some(leaf) = find_connect_type(name, constraints) {
        return Ok(leaf);
    }
    Ok(match (name, constraints.get_string("format")) {
        ("boolean", _) => Scalar::Boolean.into(),
        ("integer", format) if format == Some("uint64") || constraints.get_all("maximum").any(is_u64_max) => {
            Scalar::Int(IntType::U64).into()
        }
        ("integer", _) => Scalar::Int(IntType::I64).into(),
        ("number", _) => Scalar::Float64.into(),
        ("string", Some("date-time")) => string_leaf(Scalar::Timestamp { unit: Microsecond, utc: true }),
        ("string", Some("date")) => string_leaf(Scalar::Date),
        ("string", format) if format == Some("byte") || constraints.get_string("contentEncoding") == Some("base64") => {
            Scalar::Binary.into()
        }
        ("string", _) if constraints.get_string("connect.type") == Some("bytes") => Scalar::Binary.into(),
        ("string", _) => Scalar::Text.into(),
        _ => return Err(SchemaError::invalid(format!("`{name}` is not a JSON Schema type"))),
    })
}
