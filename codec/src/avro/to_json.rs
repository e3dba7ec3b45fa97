//! Converts a binary Avro value to Avro's JSON encoding, for values beyond the recursion depth of the output schema.

use colstream_schema::{
    Scalar,
    definition::{Leaf, Type, TypeId},
};

use super::reader::{Reader, WireEncoding};
use crate::{
    CodecError, Result,
    json::text::{write_float, write_string},
    limits::{MAX_BYTES, MAX_DEPTH},
};

pub(super) fn read_as_json(reader: &mut Reader<'_>, id: TypeId) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write(reader, id, 0, &mut out)?;
    Ok(out)
}

fn write(reader: &mut Reader<'_>, id: TypeId, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let types = reader.types;
    let start = reader.position;
    match &types.definition[id] {
        _ if depth > MAX_DEPTH => return Err(CodecError::too_deep().at_byte(start)),
        _ if out.len() > MAX_BYTES => return Err(CodecError::too_large()),
        Type::Leaf(leaf) => write_leaf(reader, leaf, out).map_err(|error| error.at_byte(start))?,
        Type::Record(record) => {
            out.push(b'{');
            for field in &record.fields {
                write_key(field.name.as_bytes(), out);
                write(reader, field.ty, depth + 1, out).map_err(|error| error.in_field(&field.name))?;
                out.push(b',');
            }
            close_container(b'}', out);
        }
        Type::List(item) => {
            out.push(b'[');
            reader.for_each_item(types.is_empty(*item), |reader| {
                write(reader, *item, depth + 1, out).map(|()| out.push(b','))
            })?;
            close_container(b']', out);
        }
        Type::Map(_, value) => {
            out.push(b'{');
            reader.for_each_item(false, |reader| {
                write_key(validate_utf8(reader.read_length_prefixed()?)?, out);
                write(reader, *value, depth + 1, out).map(|()| out.push(b','))
            })?;
            close_container(b'}', out);
        }
        Type::Union(branches) => match *reader.read_index(branches, "branches")?.1 {
            branch if types.definition.is_null(branch) => out.extend_from_slice(b"null"),
            branch => {
                out.push(b'{');
                write_key(types.definition.branch_name(branch).as_bytes(), out);
                write(reader, branch, depth + 1, out)?;
                out.push(b'}');
            }
        },
    }
    Ok(())
}

fn write_leaf(reader: &mut Reader<'_>, leaf: &Leaf, out: &mut Vec<u8>) -> Result<()> {
    let write_latin1 =
        |bytes: &[u8], out| write_string(bytes.iter().copied().map(char::from).collect::<String>().as_bytes(), out);
    match (&leaf.scalar, WireEncoding::from_leaf(leaf)) {
        (Scalar::Null, _) => out.extend_from_slice(b"null"),
        (Scalar::Boolean, _) => out.extend_from_slice(if reader.read_boolean()? { b"true" } else { b"false" }),
        (Scalar::Float32, _) => write_float(f32::from_le_bytes(reader.read_array()?), out),
        (Scalar::Float64, _) => write_float(f64::from_le_bytes(reader.read_array()?), out),
        (Scalar::Enum(symbols), _) => write_string(reader.read_index(&symbols.names, "symbols")?.1.as_bytes(), out),
        (_, WireEncoding::Fixed(size)) => write_latin1(reader.take(size)?, out),
        (_, WireEncoding::LengthPrefixed) if leaf.avro_type_name() == "string" => {
            write_string(validate_utf8(reader.read_length_prefixed()?)?, out)
        }
        (_, WireEncoding::LengthPrefixed) => write_latin1(reader.read_length_prefixed()?, out),
        (_, WireEncoding::Varint) => {
            let value = if leaf.avro_type_name() == "int" { reader.read_int()?.into() } else { reader.read_long()? };
            out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        }
    }
    Ok(())
}

fn validate_utf8(bytes: &[u8]) -> Result<&[u8]> {
    str::from_utf8(bytes).map(str::as_bytes).map_err(|_| CodecError::malformed("string is not valid UTF-8"))
}

fn write_key(name: &[u8], out: &mut Vec<u8>) {
    write_string(name, out);
    out.push(b':');
}

fn close_container(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
