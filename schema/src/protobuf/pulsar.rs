//! Pulsar's `PROTOBUF_NATIVE` and `PROTOBUF` schema types.

use std::{collections::HashMap, fmt::Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;

use super::{
    ProtobufSchema,
    compile::{EncodedFileSet, encode_original},
};
use crate::{Result, SchemaError, json::Json};

impl ProtobufSchema {
    pub(crate) fn from_pulsar_native(text: &str) -> Result<Self> {
        let json = Json::parse(text)?;
        let member = |key| {
            json.get_str(key)
                .ok_or_else(|| SchemaError::invalid(format!("a PROTOBUF_NATIVE schema is missing `{key}`")))
        };
        let set = BASE64_STANDARD.decode(member("fileDescriptorSet")?).map_err(|error| {
            SchemaError::invalid(format!("`fileDescriptorSet` is not base64: {error}")).with_source(error)
        })?;
        let schema = Self::from_descriptor_set(&set)?;
        match member("rootMessageTypeName")? {
            "" => Ok(schema),
            name => schema.with_message(name),
        }
    }

    /// Returns self-contained text for [`WireSchema::parse`](crate::WireSchema::parse), in the JSON of Pulsar's admin API.
    /// It names the message type only if one was selected.
    pub fn to_text(&self) -> String {
        let definition = self.format_pulsar_native(if self.is_named() { self.message.full_name() } else { "" });
        Json::object([("type", "PROTOBUF_NATIVE".into()), ("schema", Json::Text(definition))]).to_string()
    }

    pub(crate) fn to_pulsar_native(&self) -> String {
        self.format_pulsar_native(self.message.full_name())
    }

    fn format_pulsar_native(&self, type_name: &str) -> String {
        let files = self.message.parent_pool().files().map(|file| encode_original(&file)).collect();
        let members = [
            ("fileDescriptorSet", Json::Text(BASE64_STANDARD.encode(EncodedFileSet { files }.encode_to_vec()))),
            ("rootMessageTypeName", type_name.into()),
            ("rootFileDescriptorName", self.message.parent_file().name().into()),
        ];
        Json::object(members).to_string()
    }

    /// Parses the `PROTOBUF` type. Only the Java client records its field numbers, and only for the top level.
    /// The defaults are in the Avro `definition`.
    pub(crate) fn from_parsing_info(info: Option<&String>, definition: &str) -> Result<Self> {
        let missing_error = |what: &str| {
            SchemaError::invalid(format!(
                "a PROTOBUF schema does not contain {what}; specify the `.proto` file as the schema"
            ))
        };
        let definition = Json::parse(definition).unwrap_or(Json::Null);
        let defaults: HashMap<_, _> = definition
            .get_items("fields")
            .iter()
            .filter_map(|field| Some((field.get_str("name")?, field.get("default")?)))
            .collect();
        let (mut proto2, mut proto3) = (String::new(), String::new());
        let mut is_proto2 = false;
        for field in Json::parse(info.ok_or_else(|| missing_error("field numbers"))?)?.items() {
            let get_identifier =
                |key| field.get_str(key).filter(|text| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
            let (Some(name), Some(kind), Some(number)) =
                (get_identifier("name"), get_identifier("type"), field.get_integer::<u32>("number"))
            else {
                return Err(missing_error("field numbers"));
            };
            if matches!(kind, "MESSAGE" | "GROUP" | "ENUM") {
                return Err(missing_error(&format!("the field or enum numbers of `{name}`")));
            }
            let declaration = format!("{} {name} = {number}", kind.to_lowercase());
            let label = get_identifier("label");
            let _ = write!(proto3, "{} {declaration};", if label == Some("LABEL_REPEATED") { "repeated" } else { "" });
            let _ = match label {
                Some("LABEL_REPEATED") => write!(proto2, "repeated {declaration};"),
                Some("LABEL_REQUIRED") => {
                    is_proto2 = true;
                    write!(proto2, "required {declaration};")
                }
                _ => {
                    let default = format_default(kind, defaults.get(name).copied());
                    is_proto2 |= default != format_default(kind, None);
                    write!(proto2, "optional {declaration} [default = {default}];")
                }
            };
        }
        let (syntax, fields) = if is_proto2 { ("proto2", proto2) } else { ("proto3", proto3) };
        Self::compile("message.proto", &format!("syntax = \"{syntax}\"; message Message {{{fields}}}"), |_| None)
    }
}

/// Formats an Avro default as a literal for the Protobuf type `kind`. Without one it is that type's zero.
fn format_default(kind: &str, default: Option<&Json>) -> String {
    let text = match default {
        Some(Json::Text(text) | Json::Number(text)) => text.as_str(),
        _ => "",
    };
    let quote = |bytes: Vec<u8>| format!("\"{}\"", bytes.escape_ascii());
    let integer = text.parse::<i64>().unwrap_or(0);
    match kind {
        "BOOL" => (default == Some(&Json::Bool(true))).to_string(),
        "STRING" => quote(text.into()),
        "BYTES" => quote(text.chars().filter_map(|character| u8::try_from(character).ok()).collect()),
        "FLOAT" | "DOUBLE" => format!("{:?}", text.parse::<f64>().unwrap_or(0.0)).to_lowercase(),
        // Java has no unsigned integers, so it records the large ones as negative.
        "UINT32" | "FIXED32" => (integer & 0xffff_ffff).to_string(),
        "UINT64" | "FIXED64" => integer.cast_unsigned().to_string(),
        _ => integer.to_string(),
    }
}
