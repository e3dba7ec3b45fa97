//! Parses arbitrary text as a schema. It may be rejected, but nothing may panic, and decoded batches must be valid Arrow.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use colstream_codec::{
    Decoder, Encoder, Framing, Mode,
    schema::{AvroSchema, Format, ProtobufSchema, Table, TableOptions, WireSchema, apache_avro, to_tree},
};
use colstream_schema::imports::Imports;

/// The paths of the files of one input. The first is the schema, and may import the others.
const PATHS: [&str; 6] = ["/s/root", "/s/a.json", "/s/b.avsc", "/s/c.avdl", "/i/d/e.yaml", "/s/f.proto"];

/// Splits `data` at each 0xff byte. The first segment is the schema, and the others are messages.
/// A 0xfe byte in the schema starts the next of the files that it may import.
pub fn check_schema(data: &[u8]) {
    let mut segments = data.split(|&byte| byte == 0xff);
    let texts = segments
        .next()
        .unwrap_or_default()
        .split(|&byte| byte == 0xfe)
        .map(|text| String::from_utf8_lossy(text).into_owned());
    let files: BTreeMap<_, _> = PATHS.iter().map(PathBuf::from).zip(texts).collect();
    let path = Path::new(PATHS[0]);
    let text = &files[path];
    let imported_proto = files.get(Path::new(PATHS[5])).cloned();
    let schemas = [
        Imports { file_system: &files, path, include: &["/i".into()] }.parse(text, None, None),
        WireSchema::parse(text, Some(Format::Json)),
        ProtobufSchema::compile("any.proto", text, move |name| imported_proto.clone().filter(|_| name == "f.proto"))
            .map(WireSchema::Protobuf),
    ];
    for schema in schemas.into_iter().flatten() {
        let Ok(table) = Table::new(&schema, &TableOptions::default()) else { continue };
        let columns = table.arrow_schema();
        to_tree(&columns);
        if let Some((format, text)) = schema.to_text() {
            let restored = WireSchema::parse(&text, format).expect("the text of a schema is self-contained");
            assert_eq!(
                Table::new(&restored, &TableOptions::default()).unwrap().arrow_schema().fields(),
                columns.fields()
            );
        }
        drop(AvroSchema::from_arrow(
            &columns.clone().with_metadata(std::collections::HashMap::<String, String>::new()),
        ));
        if let WireSchema::Avro(avro) = &schema {
            drop((avro.fingerprint(), apache_avro::Schema::try_from(avro)));
        }
        for framing in [Framing::Bare, Framing::Confluent, Framing::SingleObject, Framing::Connect] {
            let builder = Decoder::builder().with_schema(schema.clone()).with_framing(framing);
            let Ok(mut decoder) = builder.with_mode(Mode::DropMalformed).build() else { continue };
            let batches = decoder.decode_all(&mut segments.clone().map(Some).collect());
            // A prefix may refer to an unknown schema id, which is an error in every mode.
            for batch in if framing == Framing::Bare { batches.unwrap() } else { batches.unwrap_or_default() } {
                batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
                drop(Encoder::new(&schema).and_then(|mut encoder| encoder.encode(&batch)));
            }
        }
    }
}
