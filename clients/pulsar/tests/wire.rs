//! Parsing of valid and corrupt frames and entries.

mod parser_invariants;

use colstream_pulsar::{
    Error, ErrorKind, Hashing,
    bytes::BytesMut,
    wire::{Entry, EntryId, Frame, KeyValue, MessageId},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

fn prefix_length(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

/// Omits the optional checksum. `extra_fields` follow the producer name, the sequence id and the publish time.
fn encode_entry(extra_fields: &[u8], payload: &[u8]) -> Vec<u8> {
    [&prefix_length(&[b"\x0a\x01p\x10\x00\x18\x07", extra_fields].concat()), payload].concat()
}

/// (key a, value 1), a message removed by compaction, (no key, value 2), and (key c, null).
fn encode_batch() -> Vec<u8> {
    let messages: [(&[u8], &[u8]); 4] = [
        (b"\x12\x01a\x18\x01", b"1"),
        (b"\x18\x00\x20\x01", b""),
        (b"\x0a\x06\x0a\x01n\x12\x01v\x0a\x06\x0a\x01m\x12\x01w\x18\x01", b"2"),
        (b"\x12\x01c\x18\x00\x48\x01", b""),
    ];
    encode_entry(
        b"\x32\x05outer\x58\x04",
        &messages.map(|(metadata, payload)| [&prefix_length(metadata), payload].concat()).concat(),
    )
}

fn read_messages(bytes: Vec<u8>) -> Result<Vec<String>, Error> {
    let (mut messages, mut rows) = (Entry::parse(bytes.into())?.into_messages()?, Vec::new());
    let text = |bytes: Option<&[u8]>| bytes.map_or("null".into(), |bytes| String::from_utf8_lossy(bytes).into_owned());
    // One at a time, as when the output batch fills in the middle of an entry.
    while !messages.take_while(|index, message| {
        rows.push(format!("{index} {} {}", text(message.key.map(|key| key.data)), text(message.value)));
        Ok::<_, Error>(false)
    })? {}
    Ok(rows)
}

#[test]
fn each_batched_message_has_its_own_key_and_null_flag() {
    assert_eq!(read_messages(encode_batch()).unwrap(), ["0 a 1", "2 null 2", "3 c null"]);
    assert_eq!(
        read_messages([&b"\x0e\x02"[..], &prefix_length(b"\x08\x01"), &encode_entry(b"\x32\x01k", b"v")].concat())
            .unwrap(),
        ["0 k v"]
    );
}

#[test]
fn truncated_or_oversized_batch_is_an_error() {
    let bytes = encode_batch();
    assert!((0..bytes.len()).all(|len| read_messages(bytes[..len].to_vec()).is_err()));
    assert!(read_messages([&bytes[..], b"x"].concat()).unwrap_err().to_string().contains("1 trailing bytes"));
}

#[test]
fn declared_sizes_are_rejected_before_allocation() {
    for codec in 1..=4 {
        let error =
            read_messages(encode_entry(&[0x40, codec, 0x48, 0xff, 0xff, 0xff, 0xff, 0x0f], b"tiny")).unwrap_err();
        assert!(error.to_string().contains("declared uncompressed size"), "{error}");
    }
    let error = Frame::take(&mut BytesMut::from(&b"HTTP/1.1 400"[..]), 5 << 20).err().unwrap();
    assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains("binary port"));
}

#[test]
fn ids_and_hashes_match_java() {
    let id = MessageId::parse(&[8, 11, 16, 101, 24, 1, 32, 1]).unwrap();
    assert_eq!((id.entry, id.partition, id.batch_index), (EntryId { ledger: 11, entry: 101 }, 1, 1));
    let earliest = [[8].as_slice(), &[0xff; 9], &[1, 16], &[0xff; 9], &[1]].concat();
    assert_eq!(MessageId::parse(&earliest).unwrap().entry, EntryId::EARLIEST);
    assert!(MessageId::parse(&[]).is_err());
    assert_eq!(
        ["user-1", "dXNlci0x"].map(|key| Hashing::JavaString.select_partition(key, usize::MAX)),
        [1_311_451_823, 1_314_152_832]
    );
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn corrupt_frames_keep_parser_invariants(changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut bytes = prefix_length(&[prefix_length(b"\x08\x09\x4a\x08\x08\x01\x12\x04\x08\x01\x10\x01"), encode_batch()].concat());
        for (index, byte) in changes {
            *index.get_mut(&mut bytes) = byte;
        }
        parser_invariants::check_parsers(&bytes);
    }

    #[test]
    fn properties_equal_those_that_prost_encoded(expected in prop::collection::vec((".{0,80}", ".{0,80}"), 0..5)) {
        let mut metadata = Vec::new();
        for (key, value) in expected.clone() {
            prost::encoding::message::encode(4, &KeyValue { key, value }, &mut metadata);
        }
        let bytes = encode_entry(&metadata, b"payload");
        parser_invariants::check_parsers(&bytes);
        let mut actual = Vec::new();
        let to_string = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        Entry::parse(bytes.into())?.into_messages()?.take_while(|_, message| {
            actual.extend(message.properties.map(|(name, value)| (to_string(name), to_string(value))));
            Ok::<_, Error>(true)
        })?;
        prop_assert_eq!(actual, expected);
    }

    #[test]
    fn message_ids_round_trip(ledger in any::<i64>(), entry in 0..40_000_i64, batch_index in -1..20_000) {
        let (id, mut bytes) = (MessageId { batch_index, ..MessageId::from_entry(EntryId { ledger, entry }, 3) }, Vec::new());
        id.write(&mut bytes);
        prop_assert_eq!(MessageId::parse(&bytes).unwrap(), id);
    }
}
