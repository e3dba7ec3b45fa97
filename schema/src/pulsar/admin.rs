//! Converts a schema to and from the JSON of Pulsar's admin API and of `pulsar-admin schemas get`.

use super::info::{SchemaInfo, SchemaType, properties_from_json};
use crate::{Result, SchemaError, json::Json};

pub(crate) fn is_admin_json(json: &Json) -> bool {
    find_latest_version(json).get_str("type").and_then(SchemaType::from_name).is_some()
}

fn find_latest_version(json: &Json) -> &Json {
    let listed =
        json.get_items("getSchemaResponses").iter().max_by_key(|version| version.get_integer::<i64>("version"));
    listed.or(json.get("schemaInfo")).unwrap_or(json)
}

/// A definition may be a string or inline JSON.
fn get_definition_text(json: Option<&Json>) -> String {
    match json {
        None | Some(Json::Null) => String::new(),
        Some(Json::Text(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

impl SchemaInfo {
    /// Parses a request or response body of the admin API. For a list of versions, it returns the latest.
    pub fn from_admin_json(text: &str) -> Result<Self> {
        Self::from_json(find_latest_version(&Json::parse(text)?))
    }

    fn from_json(json: &Json) -> Result<Self> {
        let type_name = json.get_str("type").unwrap_or_default();
        let schema_type = SchemaType::from_name(type_name)
            .ok_or_else(|| SchemaError::invalid(format!("`{type_name}` is not a Pulsar schema type")))?;
        let data = get_definition_text(json.get("data").or(json.get("schema")));
        let name = json.get_str("name").unwrap_or_default().to_owned();
        let mut info =
            Self { name, schema_type, data: Vec::new(), properties: properties_from_json(json.get("properties")) };
        if schema_type != SchemaType::KeyValue {
            return Ok(Self { data: data.into(), ..info });
        }
        let pair = Json::parse(&data)?;
        let part = |side: &str| match pair.get(side) {
            Some(schema_json) if is_admin_json(schema_json) => Self::from_json(schema_json),
            definition => Ok(Self::new(SchemaType::Bytes, get_definition_text(definition))),
        };
        let mut joined = Self::join([part("key")?, part("value")?])?;
        joined.properties.append(&mut info.properties);
        Ok(Self { name: info.name, ..joined })
    }

    /// Returns the admin API request body that registers the schema.
    pub fn to_admin_json(&self) -> Result<String> {
        let definition = if self.schema_type == SchemaType::KeyValue {
            let json = |part: &Self| if part.data.is_empty() { Ok("".into()) } else { Json::parse(part.text()?) };
            let [key, value] = self.split()?;
            Json::object([("key", json(&key)?), ("value", json(&value)?)]).to_string()
        } else {
            self.text()?.to_owned()
        };
        let members = [
            ("type", self.schema_type.name().into()),
            ("schema", Json::Text(definition)),
            ("properties", self.properties_json()),
        ];
        Ok(Json::object(members).to_string())
    }
}
