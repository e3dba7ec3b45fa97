//! Converts a value from Avro's JSON encoding to its binary encoding.

use colstream_schema::{
    Scalar,
    definition::{Definition, Leaf, Type, TypeId},
    json::Json,
};

use super::reader::WireEncoding;
use crate::{CodecError, Result, varint};

pub(super) fn write(json: &Json, definition: &Definition, id: TypeId, out: &mut Vec<u8>) -> Result<()> {
    let type_mismatch = || {
        CodecError::malformed(format_args!(
            "{} is not a valid {} in Avro's JSON encoding",
            json.excerpt(),
            definition.branch_name(id)
        ))
    };
    match (&definition[id], json) {
        (Type::Leaf(leaf), _) => write_leaf(json, leaf, out).ok_or_else(type_mismatch)?,
        (Type::Record(record), Json::Object(members)) => {
            if let Some((unknown_name, _)) =
                members.iter().find(|(key, _)| record.fields.iter().all(|field| field.name != *key))
            {
                return Err(CodecError::malformed("the schema does not declare this field").in_field(unknown_name));
            }
            for field in &record.fields {
                let value = json.get(&field.name).unwrap_or(&Json::Null);
                write(value, definition, field.ty, out).map_err(|error| error.in_field(&field.name))?;
            }
        }
        (Type::List(item), Json::Array(items)) => {
            write_long(items.len() as i64, out);
            for (index, value) in items.iter().enumerate() {
                write(value, definition, *item, out).map_err(|error| error.in_item(index))?;
            }
            if !items.is_empty() {
                out.push(0);
            }
        }
        (Type::Map(_, value_type), Json::Object(entries)) => {
            write_long(entries.len() as i64, out);
            for (key, value) in entries {
                write_length_prefixed(key.as_bytes(), out);
                write(value, definition, *value_type, out).map_err(|error| error.in_item(key))?;
            }
            if !entries.is_empty() {
                out.push(0);
            }
        }
        (Type::Union(branches), _) => {
            let (name, value) = match (json, json.members()) {
                (Json::Null, _) => ("null", json),
                (_, [(name, value)]) => (name.as_str(), value),
                _ => return Err(type_mismatch()),
            };
            let index =
                branches.iter().position(|&branch| definition.branch_name(branch) == name).ok_or_else(type_mismatch)?;
            write_long(index as i64, out);
            write(value, definition, branches[index], out)?;
        }
        _ => return Err(type_mismatch()),
    }
    Ok(())
}

fn write_leaf(json: &Json, leaf: &Leaf, out: &mut Vec<u8>) -> Option<()> {
    let latin1 = |text: &str| text.chars().map(|character| u8::try_from(character).ok()).collect::<Option<Vec<_>>>();
    match (&leaf.scalar, WireEncoding::from_leaf(leaf), json) {
        (Scalar::Null, _, Json::Null) => {}
        (Scalar::Boolean, _, &Json::Bool(value)) => out.push(value.into()),
        (Scalar::Float32, _, Json::Number(text) | Json::Text(text)) => {
            out.extend(text.parse::<f32>().ok()?.to_le_bytes())
        }
        (Scalar::Float64, _, Json::Number(text) | Json::Text(text)) => {
            out.extend(text.parse::<f64>().ok()?.to_le_bytes())
        }
        (Scalar::Enum(symbols), _, json) => {
            write_long(symbols.names.iter().position(|name| Some(name.as_str()) == json.as_str())? as i64, out)
        }
        (_, _, Json::Text(text)) if leaf.fixed_size().is_some() => {
            out.extend(latin1(text).filter(|bytes| Some(bytes.len()) == leaf.fixed_size())?)
        }
        (_, WireEncoding::LengthPrefixed, Json::Text(text)) if leaf.avro_type_name() == "string" => {
            write_length_prefixed(text.as_bytes(), out)
        }
        (_, WireEncoding::LengthPrefixed, Json::Text(text)) => write_length_prefixed(&latin1(text)?, out),
        (_, WireEncoding::Varint, Json::Number(text)) if leaf.avro_type_name() == "int" => {
            write_long(text.parse::<i32>().ok()?.into(), out)
        }
        (_, WireEncoding::Varint, Json::Number(text)) => write_long(text.parse().ok()?, out),
        _ => return None,
    }
    Some(())
}

pub(super) fn write_long(value: i64, out: &mut Vec<u8>) {
    varint::write(varint::zigzag(value), out);
}

pub(super) fn write_length_prefixed(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}
