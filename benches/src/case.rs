//! A benchmark input: a schema and its messages.

use apache_avro::writer::datum::GenericDatumWriter;
use arrow_array::{Array, BinaryArray, RecordBatch, builder::BinaryBuilder};
use colstream_codec::{DecodeOptions, Decoder, DecoderBuilder, Messages};
use colstream_schema::{AvroSchema, Format, JsonSchema, ProtobufSchema, Table, TableOptions, WireSchema};
use fastrand::Rng;
use prost::Message;

use crate::{formats, shapes::Shape};

/// The batch size of every implementation.
pub(crate) const BATCH_ROWS: usize = 8192;

/// A schema and its messages.
#[derive(Debug)]
pub struct Case {
    /// The name of the shape or of the input file.
    pub name: String,
    /// The JSON layout variant, if any.
    pub variant: Option<&'static str>,
    /// The schema.
    pub schema: WireSchema,
    /// The messages.
    pub messages: BinaryArray,
}

impl Case {
    /// Generates at least `bytes` bytes of seeded messages. JSON has the variants `shuffled` and `pretty`.
    pub fn generate(name: &str, shape: &Shape, format: Format, variant: Option<&'static str>, bytes: usize) -> Self {
        let avro_json = formats::avro_schema(shape, "Root");
        let avro = WireSchema::Avro(AvroSchema::parse(&avro_json.to_string()).unwrap());
        let reference = apache_avro::Schema::parse(avro_json).unwrap();
        let schema = match format {
            Format::Avro => avro,
            Format::Json => WireSchema::Json(
                JsonSchema::from_arrow(&Table::new(&avro, &TableOptions::default()).unwrap().arrow_schema()).unwrap(),
            ),
            Format::Protobuf => WireSchema::Protobuf(
                ProtobufSchema::compile("root.proto", &formats::proto_file(shape), |_| None)
                    .unwrap()
                    .with_message("Root")
                    .unwrap(),
            ),
        };
        let writer = GenericDatumWriter::builder(&reference).build().unwrap();
        let mut layout = formats::Layout {
            is_pretty: variant == Some("pretty"),
            shuffle: (variant == Some("shuffled")).then(|| Rng::with_seed(2)),
        };
        let mut rng = Rng::with_seed(1);
        let mut messages = BinaryBuilder::new();
        while messages.values_slice().len() < bytes {
            let value = shape.value(&mut rng);
            messages.append_value(match &schema {
                WireSchema::Json(_) => layout.json(shape, &value, 0).into_bytes(),
                WireSchema::Protobuf(schema) => formats::proto_message(schema.message(), shape, &value).encode_to_vec(),
                _ => writer.write_value_to_vec(value).unwrap(),
            });
        }
        Self { name: name.to_owned(), variant, schema, messages: messages.finish() }
    }

    /// Returns a decoder builder that limits batches only by row count, as the peers do.
    pub fn builder() -> DecoderBuilder {
        let mut options = DecodeOptions::default();
        options.batch_rows = BATCH_ROWS;
        options.batch_bytes = usize::MAX;
        Decoder::builder().with_options(options)
    }

    /// Creates a decoder for the messages.
    pub fn decoder(&self) -> colstream_codec::Result<Decoder> {
        Self::builder().with_schema(self.schema.clone()).build()
    }

    /// Iterates over the messages in slices of one batch.
    pub fn chunks(&self) -> impl Iterator<Item = BinaryArray> {
        let len = self.messages.len();
        (0..len).step_by(BATCH_ROWS).map(move |start| self.messages.slice(start, BATCH_ROWS.min(len - start)))
    }

    /// Decodes every message, and calls `callback` with each batch.
    pub fn decode(&self, decoder: &mut Decoder, callback: &mut dyn FnMut(RecordBatch)) -> colstream_codec::Result<()> {
        let mut messages = Messages::from(&self.messages);
        while !messages.is_empty() {
            decoder.decode(&mut messages)?;
            decoder.flush()?.into_iter().for_each(&mut *callback);
        }
        Ok(())
    }
}
