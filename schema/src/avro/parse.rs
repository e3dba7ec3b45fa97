//! Parses Avro schema JSON by the rules of Java's parser with validation disabled, as servers configure it.

use std::collections::{HashMap, HashSet};

use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};

use crate::{
    DecimalType, IntType, Result, Scalar, SchemaError, Symbols,
    decimal_types::is_variable_scale_decimal,
    definition::{Definition, Field, Leaf, Name, Record, Representation, Type, TypeId},
    error::suggestion,
    json::{Json, connect},
    limits::{MAX_FIXED_SIZE, check_nesting},
};

/// The attribute of a derived field that holds the name of its column.
pub(crate) const COLUMN_ATTRIBUTE: &str = "colstream.column";

#[derive(Clone, Copy, Default)]
pub(crate) struct Dialect {
    /// Whether `connect.name` marks dates and times. It always marks decimals.
    pub(crate) connect_types: bool,
    /// Whether the empty records that Java reflection generates for its legacy date classes are millisecond timestamps.
    pub(crate) java_dates: bool,
}

pub(crate) fn parse(json: &Json, dialect: Dialect) -> Result<Definition> {
    let mut parser =
        Parser { dialect, definition: Definition::default(), declared: HashMap::new(), ids: HashMap::new() };
    declare(json, "", &mut parser.declared)?;
    let root = parser.add(json, "", 0)?;
    parser.definition.with_root(root)
}

/// Returns `json` with each type from `references` inlined at its first use.
pub(super) fn inline_references(mut json: Json, references: &[Json]) -> Result<Json> {
    let (mut local, mut external) = (HashMap::new(), HashMap::new());
    declare(&json, "", &mut local)?;
    references.iter().try_for_each(|reference| declare(reference, "", &mut external))?;
    external.retain(|name, _| !local.contains_key(name));
    inline(&mut json, "", &external, &mut HashSet::new(), 0)?;
    Ok(json)
}

fn inline(
    json: &mut Json,
    namespace: &str,
    external: &Declared<'_>,
    written: &mut HashSet<String>,
    depth: usize,
) -> Result<()> {
    check_nesting(depth / 2)?;
    if let Some((name, &(declaration, _))) = json.as_str().and_then(|name| find_named_type(external, name, namespace)) {
        // The type moves into another namespace, so its own must be explicit.
        let mut members = declaration.members().to_vec();
        members.retain(|(key, _)| key != "name" && key != "namespace");
        members
            .extend([("name".to_owned(), name.as_str().into()), ("namespace".to_owned(), get_namespace(name).into())]);
        *json = Json::Object(members);
    }
    let name = get_declared_name(json, namespace)?;
    if let Some(name) = name.as_ref().filter(|&name| !written.insert(name.clone())) {
        *json = name.as_str().into();
        return Ok(());
    }
    let namespace = name.as_deref().map_or(namespace, get_namespace);
    let mut visit = |child: &mut Json| inline(child, namespace, external, written, depth + 1);
    match json {
        Json::Array(branches) => branches.iter_mut().try_for_each(visit),
        Json::Object(members) => members
            .iter_mut()
            .filter(|(key, _)| CHILD_KEYS.contains(&key.as_str()))
            .try_for_each(|(_, child)| visit(child)),
        _ => Ok(()),
    }
}

/// The keys under which a type or a field contains other types.
pub(super) const CHILD_KEYS: [&str; 4] = ["type", "items", "values", "fields"];

/// The declaration and the enclosing namespace of each named type.
type Declared<'a> = HashMap<String, (&'a Json, String)>;

/// Collects all named types before parsing, to allow forward references.
fn declare<'a>(json: &'a Json, enclosing: &str, declared: &mut Declared<'a>) -> Result<()> {
    let name = get_declared_name(json, enclosing)?;
    if let Some(name) = &name {
        let (first, _) = declared.entry(name.clone()).or_insert((json, enclosing.to_owned()));
        if !std::ptr::eq(*first, json) && *first != json {
            return Err(SchemaError::invalid(format!("the type `{name}` is defined twice with different definitions")));
        }
    }
    let namespace = name.as_deref().map_or(enclosing, get_namespace);
    let children = CHILD_KEYS.iter().filter_map(|key| json.get(key));
    children.chain(json.items()).try_for_each(|child| declare(child, namespace, declared))
}

pub(super) fn get_declared_name(json: &Json, enclosing: &str) -> Result<Option<String>> {
    let kind = match json.get_str("type") {
        Some(kind @ ("record" | "error")) if json.get("fields").is_some() => kind,
        Some(kind @ "enum") if json.get("symbols").is_some() => kind,
        Some(kind @ "fixed") if json.get("size").is_some() => kind,
        _ => return Ok(None),
    };
    let name = json.get_str("name").ok_or_else(|| SchemaError::invalid(format!("a {kind} type has no `name`")))?;
    Ok(Some(qualify(name, json.get_str("namespace").unwrap_or(enclosing))))
}

pub(super) fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

pub(super) fn get_namespace(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

fn find_named_type<'a, T>(types: &'a HashMap<String, T>, name: &str, namespace: &str) -> Option<(&'a String, &'a T)> {
    if find_primitive(name).is_some() {
        return None;
    }
    types.get_key_value(&qualify(name, namespace)).or_else(|| types.get_key_value(name))
}

struct Parser<'a> {
    dialect: Dialect,
    definition: Definition,
    declared: Declared<'a>,
    ids: HashMap<String, TypeId>,
}

impl Parser<'_> {
    fn add(&mut self, json: &Json, namespace: &str, depth: usize) -> Result<TypeId> {
        check_nesting(depth)?;
        if let Some(name) = get_declared_name(json, namespace)? {
            return self.add_named(json, name, depth);
        }
        let mut add_child = |key: &str| match json.get(key) {
            Some(child) => self.add(child, namespace, depth + 1),
            None => Err(SchemaError::invalid(format!("{} is missing `{key}`", json.excerpt()))),
        };
        let ty = match (json, json.get_str("type")) {
            (Json::Array(branches), _) => self.parse_union(branches, namespace, depth)?,
            (_, Some("array")) => Type::List(add_child("items")?),
            (_, Some("map")) => {
                let value = add_child("values")?;
                Type::Map(self.definition.add_scalar(Scalar::Text), value)
            }
            (Json::Text(name), _) => return self.add_by_name(name, json, namespace, depth),
            (_, Some(name)) => return self.add_by_name(name, json, namespace, depth),
            (Json::Object(_), None) => return add_child("type"),
            _ => return Err(SchemaError::invalid(format!("{} is not an Avro type", json.excerpt()))),
        };
        Ok(self.definition.add(ty))
    }

    fn add_by_name(&mut self, name: &str, json: &Json, namespace: &str, depth: usize) -> Result<TypeId> {
        if let Some(scalar) = find_primitive(name) {
            let leaf = self.apply_logical_type(scalar.into(), json);
            return Ok(self.definition.add(Type::Leaf(leaf)));
        }
        if let Some((full_name, &(declaration, _))) = find_named_type(&self.declared, name, namespace) {
            return self.add_named(declaration, full_name.clone(), depth);
        }
        Err(SchemaError::invalid(match name {
            "record" | "error" => "a record is missing `fields`".to_owned(),
            "enum" => "an enum is missing `symbols`".to_owned(),
            "fixed" => "a fixed is missing `size`".to_owned(),
            _ => {
                let candidate =
                    PRIMITIVES.iter().map(|(name, _)| *name).chain(self.declared.keys().map(String::as_str));
                format!("`{name}` is neither an Avro type nor defined in the schema{}", suggestion(name, candidate))
            }
        }))
    }

    fn add_named(&mut self, json: &Json, full_name: String, depth: usize) -> Result<TypeId> {
        if let Some(&id) = self.ids.get(&full_name) {
            return Ok(id);
        }
        let id = self.definition.reserve();
        self.ids.insert(full_name.clone(), id);
        let name = Name { full: full_name, aliases: get_strings(json, "aliases") };
        let is_java_date = matches!(name.full.as_str(), "java.util.Date" | "java.sql.Timestamp" | "java.sql.Date");
        let is_decimal = is_variable_scale_decimal(&name.full);
        let ty = match json.get_str("type") {
            Some("enum") => Type::Leaf(Leaf { name: Some(name), ..parse_enum(json)?.into() }),
            Some("fixed") => {
                Type::Leaf(Leaf { name: Some(name), ..self.apply_logical_type(parse_fixed(json)?.into(), json) })
            }
            _ if self.dialect.java_dates && is_java_date && json.get_items("fields").is_empty() => {
                Type::Leaf(Scalar::Timestamp { unit: Millisecond, utc: true }.into())
            }
            _ => Type::Record(self.parse_record(json, name, depth)?),
        };
        self.definition.set(id, ty);
        if is_decimal {
            self.definition.mark_decimal_record(id, Scalar::BigDecimal(None));
        }
        Ok(id)
    }

    fn parse_record(&mut self, json: &Json, name: Name, depth: usize) -> Result<Record> {
        let Some(Json::Array(list)) = json.get("fields") else {
            return Err(SchemaError::invalid(format!("`fields` of `{}` is not a list", name.full)));
        };
        let mut fields = Vec::with_capacity(list.len());
        let mut seen_names = HashSet::new();
        for field in list {
            let (Some(field_name), Some(ty)) = (field.get_str("name"), field.get("type")) else {
                return Err(SchemaError::invalid(format!(
                    "the field {} requires a `name` and a `type`",
                    field.excerpt()
                )));
            };
            if !seen_names.insert(field_name) {
                return Err(SchemaError::invalid(format!("`{}` has two fields named `{field_name}`", name.full)));
            }
            let ty = self
                .add(ty, get_namespace(&name.full), depth + 1)
                .map_err(|error| error.with_parent_field(field_name))?;
            fields.push(Field {
                aliases: get_strings(field, "aliases"),
                default: field.get("default").cloned(),
                column: field.get_str(COLUMN_ATTRIBUTE).map(str::to_owned),
                ..Field::new(field_name, ty)
            });
        }
        Ok(Record { name: Some(name), fields })
    }

    fn parse_union(&mut self, branches: &[Json], namespace: &str, depth: usize) -> Result<Type> {
        let ids = branches.iter().map(|branch| self.add(branch, namespace, depth + 1)).collect::<Result<Vec<_>>>()?;
        let mut seen_names = HashSet::new();
        for &id in &ids {
            let identity = match &self.definition[id] {
                Type::Union(_) => return Err(SchemaError::invalid("a union cannot directly contain another union")),
                Type::Leaf(Leaf { name: None, scalar, .. }) => scalar.to_string(),
                Type::List(_) | Type::Map(..) => self.definition.branch_name(id).to_owned(),
                _ => id.index().to_string(),
            };
            if !seen_names.insert(identity) {
                return Err(SchemaError::invalid(format!("a union has `{}` twice", self.definition.branch_name(id))));
            }
        }
        Ok(Type::Union(ids))
    }

    /// Applies the logical type in `json` to `base_type`. An unknown or invalid logical type is ignored.
    fn apply_logical_type(&self, base_type: Leaf, json: &Json) -> Leaf {
        let connect_name = json.get_str("connect.name");
        let is_connect_decimal = connect_name == Some(connect::DECIMAL) && base_type.scalar == Scalar::Binary;
        let find_connect_type = || {
            let name = connect_name.filter(|_| self.dialect.connect_types || is_connect_decimal)?;
            connect::find_logical_type(name, json.get("connect.parameters"), base_type.avro_type_name())
        };
        match parse_logical_type(&base_type, json).filter(|leaf| leaf.avro_type_name() == base_type.avro_type_name()) {
            // In JSON, Connect writes it as base64, which may consist of digits.
            Some(leaf) if is_connect_decimal => Leaf { representation: Representation::Base64, ..leaf },
            Some(leaf) => leaf,
            None => find_connect_type().unwrap_or(base_type),
        }
    }
}

const PRIMITIVES: [(&str, Scalar); 8] = [
    ("null", Scalar::Null),
    ("boolean", Scalar::Boolean),
    ("int", Scalar::Int(IntType::I32)),
    ("long", Scalar::Int(IntType::I64)),
    ("float", Scalar::Float32),
    ("double", Scalar::Float64),
    ("string", Scalar::Text),
    ("bytes", Scalar::Binary),
];

pub(super) fn find_primitive(name: &str) -> Option<Scalar> {
    PRIMITIVES.into_iter().find(|(candidate, _)| *candidate == name).map(|(_, scalar)| scalar)
}

fn parse_logical_type(base_type: &Leaf, json: &Json) -> Option<Leaf> {
    let name = json.get_str("logicalType")?;
    let scalar = match name {
        "decimal" => return parse_decimal(base_type, json),
        "big-decimal" => Scalar::BigDecimal(None),
        "date" => Scalar::Date,
        "duration" if base_type.scalar == Scalar::Fixed(12) => Scalar::Interval,
        _ => {
            let (kind, unit) = name.rsplit_once('-')?;
            let units = [("seconds", Second), ("millis", Millisecond), ("micros", Microsecond), ("nanos", Nanosecond)];
            match (kind, units.into_iter().find(|(word, _)| *word == unit)?.1) {
                ("duration", unit) => Scalar::Duration(unit),
                (_, Second) => return None,
                ("time", unit @ (Millisecond | Microsecond)) => Scalar::Time(unit),
                ("timestamp", unit) => Scalar::Timestamp { unit, utc: true },
                ("local-timestamp", unit) => Scalar::Timestamp { unit, utc: false },
                _ => return None,
            }
        }
    };
    Some(scalar.into())
}

fn parse_decimal(base_type: &Leaf, json: &Json) -> Option<Leaf> {
    let precision: u32 = json.get_integer("precision").filter(|&digits| digits > 0)?;
    let scale: u32 =
        json.get("scale").map_or(Some(0), |_| json.get_integer("scale")).filter(|&scale| scale <= precision)?;
    let representation = match base_type.scalar {
        Scalar::Fixed(size) if size >= compute_decimal_size(precision) => Representation::Fixed(size),
        Scalar::Binary => Representation::Default,
        _ => return None,
    };
    let declared = DecimalType { precision, scale: scale.try_into().ok()? };
    Some(Leaf::with_representation(Scalar::from_decimal_type(declared), representation))
}

/// Returns the minimum byte count for a signed integer of `precision` digits.
pub(super) fn compute_decimal_size(precision: impl Into<u64>) -> usize {
    // Each digit requires log2(10) bits, and the sign requires one.
    usize::try_from((precision.into() * 3_321_929).div_ceil(1_000_000) / 8 + 1).unwrap_or(usize::MAX)
}

fn parse_fixed(json: &Json) -> Result<Scalar> {
    match json.get_integer::<u128>("size").map(usize::try_from) {
        Some(Ok(size @ ..=MAX_FIXED_SIZE)) => Ok(Scalar::Fixed(size)),
        Some(_) => Err(SchemaError::limit(format!("a fixed is larger than the limit of {MAX_FIXED_SIZE} bytes"))),
        None => Err(SchemaError::invalid("the `size` of a fixed must be a non-negative integer")),
    }
}

fn parse_enum(json: &Json) -> Result<Scalar> {
    let names = get_strings(json, "symbols");
    let distinct: HashSet<_> = names.iter().collect();
    if !matches!(json.get("symbols"), Some(Json::Array(all)) if all.len() == distinct.len()) {
        return Err(SchemaError::invalid("the `symbols` of an enum are not a list of distinct strings"));
    }
    let default = json.get_str("default").map(str::to_owned).filter(|symbol| distinct.contains(symbol));
    Ok(Scalar::Enum(Symbols { names, default, numbers: None }.into()))
}

fn get_strings(json: &Json, key: &str) -> Vec<String> {
    json.get_items(key).iter().filter_map(Json::as_str).map(str::to_owned).collect()
}
