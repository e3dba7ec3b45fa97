//! Compares decoding three interleaved event types with decoding the same messages as one type.

use std::{hint::black_box, time::Duration};

use anyhow::{Result, ensure};
use arrow_array::{Array, BinaryArray};
use colstream_codec::{Encoder, Framing, SchemaId};
use colstream_schema::{Format, JsonSchema, ProtobufSchema, WireSchema};

use super::{Outcome, Work, measure};
use crate::{Case, formats, shapes::Shape};

const TYPE_NAMES: [&str; 3] = ["OrderPlaced", "OrderPaid", "OrderShipped"];
const ROOT_DECLARATION: &str = "message Root {";

/// Decodes messages with Confluent's prefix whose types are in random order. All types have `shape`, so that the
/// baseline decodes the same values.
pub fn run(shape: &Shape, format: Format, bytes: usize, min_duration: Duration) -> Result<Vec<Outcome>> {
    let case = Case::generate("", shape, format, None, bytes);
    let count = case.messages.len();
    let create_work = |type_count: usize| -> Result<Work<'_>> {
        let mut builder = Case::builder().with_framing(Framing::Confluent);
        let mut encoders = Vec::new();
        for (name, number) in TYPE_NAMES[..type_count].iter().zip(1..) {
            let schema = create_schema(shape, format, name)?;
            let id = SchemaId::Number(if format == Format::Protobuf { 1 } else { number });
            encoders.push(Encoder::new(&schema)?.with_id(id)?);
            builder = builder.with_version(id, if format == Format::Protobuf { compile_file(shape)? } else { schema });
        }
        let mut rng = fastrand::Rng::with_seed(3);
        let frame = |value| Some([encoders[rng.usize(..type_count)].prefix(), value].concat());
        let messages: BinaryArray = case.messages.iter().flatten().map(frame).collect();
        let mut decoder = builder.build_for(&[(&messages).into()])?;
        let has_type_column = decoder.schema().column_with_name("__type").is_some();
        ensure!(has_type_column == (type_count > 1), "unexpected columns for {type_count} types");
        let framed = Case { name: String::new(), variant: None, schema: case.schema.clone(), messages };
        Ok(Box::new(move || {
            let mut row_count = 0;
            framed.decode(&mut decoder, &mut |batch| row_count += black_box(batch).num_rows())?;
            ensure!(row_count == count, "decoded {row_count} rows from {count} messages");
            Ok(())
        }))
    };
    measure("decode", count, min_duration, create_work(TYPE_NAMES.len())?, vec![("one-type", create_work(1)?)])
}

fn create_schema(shape: &Shape, format: Format, name: &str) -> Result<WireSchema> {
    let avro_text = formats::avro_schema(shape, name).to_string();
    Ok(match format {
        Format::Avro => WireSchema::parse(&avro_text, Some(format))?,
        Format::Json => WireSchema::Json(JsonSchema::from_pulsar_definition(&avro_text)?),
        Format::Protobuf => compile_file(shape)?.with_message(name)?,
    })
}

/// Returns one Protobuf file with all types.
fn compile_file(shape: &Shape) -> Result<WireSchema> {
    let text = formats::proto_file(shape);
    let (field_types, root) = text.split_at(text.rfind(ROOT_DECLARATION).unwrap_or(text.len()));
    let copy_root = |name| root.replace(ROOT_DECLARATION, &format!("message {name} {{"));
    let text = field_types.to_owned() + &TYPE_NAMES.map(copy_root).concat();
    Ok(WireSchema::Protobuf(ProtobufSchema::compile("events.proto", &text, |_| None)?))
}
