//! The Protobuf peers: ptars-core, and prost-reflect, which produces messages and no columns.

use std::{collections::HashSet, hint::black_box};

use anyhow::{Result, anyhow, ensure};
use arrow_array::BinaryArray;
use colstream_schema::ProtobufSchema;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use ptars_core::{EnumRepr, PtarsConfig, binary_array_to_record_batch_direct, record_batch_to_array};

use super::{Baseline, Decode, Encode, Peers};
use crate::case::BATCH_ROWS;

fn is_recursive(message: &MessageDescriptor, enclosing: &mut HashSet<String>) -> bool {
    let found = !enclosing.insert(message.full_name().to_owned())
        || message.fields().any(|field| field.kind().as_message().is_some_and(|inner| is_recursive(inner, enclosing)));
    enclosing.remove(message.full_name());
    found
}

pub(super) fn add_peers<'a>(schema: &'a ProtobufSchema, baseline: &Baseline<'a>, peers: &mut Peers<'a>) -> Result<()> {
    let case = baseline.case;
    let descriptor = schema.message();
    let config = PtarsConfig::new().with_enum_repr(EnumRepr::String);
    let decode: Decode<'a> = Box::new(move |callback| {
        case.chunks().try_for_each(|chunk| {
            Ok(binary_array_to_record_batch_direct(&chunk, descriptor, &config).map(&mut *callback)?)
        })
    });
    let encode: Encode<'a> = Box::new(|batch, output| {
        let encoded = black_box(record_batch_to_array(batch, descriptor));
        if let Some(output) = output {
            output.extend(BinaryArray::from(encoded).iter().flatten().map(<[u8]>::to_vec));
        }
        Ok(())
    });
    let decode = if is_recursive(descriptor, &mut HashSet::new()) {
        Err(anyhow!("the message type is recursive"))
    } else {
        Ok(decode)
    };
    peers.add_arrow("ptars-core", baseline, decode, |_| Ok(encode))?;

    let read = |message| DynamicMessage::decode(descriptor.clone(), message);
    let values = case.messages.iter().flatten().map(read).collect::<Result<Vec<_>, _>>()?;
    let reencoded =
        case.decoder()?.decode_all(&mut values.iter().map(|value| Some(value.encode_to_vec())).collect())?;
    ensure!(
        colstream_oracles::rows(&reencoded) == baseline.rows,
        "prost-reflect differs from colstream on `{}`",
        case.name
    );
    let read_all = move || {
        case.messages.iter().flatten().try_for_each(|message| Ok(read(message).map(|value| drop(black_box(value)))?))
    };
    let write_all = move || {
        values.chunks(BATCH_ROWS).try_for_each(|chunk| {
            let mut out = Vec::new();
            chunk.iter().try_for_each(|value| Ok(value.encode(black_box(&mut out))?))
        })
    };
    peers.decode.push(("prost-reflect", Box::new(read_all)));
    peers.encode.push(("prost-reflect", Box::new(write_all)));
    Ok(())
}
