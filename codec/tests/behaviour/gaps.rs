//! Blocks with other bytes between their messages, as in a fetched record batch.

use arrow_array::{Array, BinaryArray};
use colstream_codec::{
    Decoder, Messages, Mode, Tombstones,
    schema::{JsonSchema, Primitive, WireSchema},
};
use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};

use crate::{format_rows, hex, record_schema, record_text};

/// A message, or a tombstone, and the bytes after it.
type Entry = (Option<Vec<u8>>, Vec<u8>);

fn build_block(entries: &[Entry]) -> Messages {
    let mut data = vec![0xff];
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    for (message, gap) in entries {
        starts.push(data.len().try_into().unwrap());
        data.extend(message.iter().flatten());
        ends.push(data.len().try_into().unwrap());
        data.extend(gap);
    }
    let nulls = entries.iter().map(|(message, _)| message.is_some()).collect();
    Messages::new(data.into(), starts, ends, Some(nulls)).unwrap()
}

/// Returns schemas, each with a valid message.
fn list_formats() -> Vec<(WireSchema, Vec<u8>)> {
    let fields = [("n", "'long'"), ("l", "{'type':'array','items':'int'}"), ("s", "['null','string']")];
    let json_schema = WireSchema::Json(JsonSchema::parse(&record_text(&fields)).unwrap());
    vec![
        (record_schema(&fields), hex("80 01 04 02 04 00 02 06 61 c3 a9")),
        (json_schema, r#"{"n":64,"l":[1,2],"s":"aé"}"#.into()),
        (WireSchema::Primitive(Primitive::String(None)), "aé".into()),
        (WireSchema::Primitive(Primitive::Int32), hex("00 00 01 02")),
        (WireSchema::Bytes, hex("01 02 03")),
        #[cfg(feature = "protobuf")]
        {
            let text = r#"syntax = "proto3"; message M { int64 n = 1; repeated int32 l = 2; string s = 3; }"#;
            let schema = colstream_codec::schema::ProtobufSchema::compile("test.proto", text, |_| None).unwrap();
            (WireSchema::Protobuf(schema), hex("08 80 01 12 02 01 02 1a 03 61 c3 a9"))
        },
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    /// A gap starts with the rest of a truncated message, so a decoder that reads past the end would accept it.
    #[test]
    fn gaps_do_not_affect_decoding(
        shapes in vec((option::weighted(0.05, any::<Index>()), prop::bool::weighted(0.97), vec(any::<u8>(), 0..6)), 1..40),
    ) {
        for (schema, message) in list_formats() {
            let create_entry = |(cut, is_valid, gap): &(Option<Index>, bool, Vec<u8>)| {
                let (head, tail) = message.split_at(cut.map_or(message.len(), |cut| cut.index(message.len())));
                (is_valid.then(|| head.to_vec()), [tail, gap].concat())
            };
            let entries: Vec<Entry> = shapes.iter().map(create_entry).collect();
            let decode_rows = |mut block: Messages| {
                let builder = Decoder::builder().with_schema(schema.clone()).with_mode(Mode::Permissive);
                format_rows(&builder.with_tombstones(Tombstones::Keep).build().unwrap().decode_all(&mut block).unwrap())
            };
            let contiguous = entries.iter().map(|(message, _)| message.as_ref()).collect();
            prop_assert_eq!(decode_rows(build_block(&entries)), decode_rows(contiguous));
        }
    }

    #[test]
    fn a_slice_has_the_messages_of_its_range(
        mut entries in vec((option::of(vec(any::<u8>(), 0..4)), vec(any::<u8>(), 0..2)), 0..8),
        has_gaps: bool,
        indexes: [Index; 3],
    ) {
        if !has_gaps {
            entries.iter_mut().for_each(|(_, gap)| gap.clear());
        }
        let mut bounds = indexes.map(|index| index.index(entries.len() + 1));
        bounds.sort_unstable();
        let [start, position, end] = bounds;
        let mut block = build_block(&entries);
        block.skip(position);
        let mut slice = block.slice(start..end);
        slice.skip(position - start);
        let expected: BinaryArray = entries[position..end].iter().map(|(message, _)| message.as_ref()).collect();
        prop_assert!(slice.iter().eq(&expected));
        prop_assert_eq!(slice.count_bytes(), expected.value_data().len());
        slice.to_array().to_data().validate_full().unwrap();
        prop_assert_eq!(slice.to_array(), expected);
    }
}
