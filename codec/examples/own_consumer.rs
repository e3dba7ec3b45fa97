//! Decodes messages from an external consumer, and fetches each schema on first use.

use std::error::Error;

use colstream_codec::{Decoder, ErrorKind, Framing, JsonRowWriter, Messages, SchemaId, schema::WireSchema};

/// A stub for your schema registry client.
fn fetch_schema(id: SchemaId) -> Result<WireSchema, Box<dyn Error>> {
    let more = if id == SchemaId::Number(1) { "" } else { r#",{"name":"note","type":"string","default":""}"# };
    Ok(WireSchema::parse(
        &format!(r#"{{"type":"record","name":"Order","fields":[{{"name":"id","type":"long"}}{more}]}}"#),
        None,
    )?)
}

/// A stub for your consumer's `poll`. `None` is a tombstone.
fn poll() -> Vec<Option<&'static [u8]>> {
    vec![Some(b"\0\0\0\0\x01\x02"), Some(b"\0\0\0\0\x02\x04\x08gift"), Some(b"\0\0\0\0\x01\x06")]
}

fn main() -> Result<(), Box<dyn Error>> {
    let first = SchemaId::Number(1);
    let mut decoder =
        Decoder::builder().with_framing(Framing::Confluent).with_version(first, fetch_schema(first)?).build()?;
    let mut messages: Messages = poll().into_iter().collect();
    while !messages.is_empty() {
        if let Err(error) = decoder.decode(&mut messages) {
            let ErrorKind::UnknownSchema(id) = error.kind() else { return Err(error.into()) };
            decoder.add_schema(id, fetch_schema(id)?)?;
        }
        if let Some(batch) = decoder.flush()? {
            let mut lines = Vec::new();
            JsonRowWriter::new(batch.schema_ref())?.write(&batch, &mut lines)?;
            print!("{}", String::from_utf8(lines)?);
        }
    }
    Ok(())
}
