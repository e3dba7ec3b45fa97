//! The values of `keyFormat` and `valueFormat`.

use colstream_engine::PayloadFormat;
use colstream_schema::{Format, Primitive};

/// Kafka's primitive serializers write the same bytes as Pulsar's primitive schemas.
pub(crate) const PAYLOAD_FORMATS: &[(&str, PayloadFormat)] = &[
    ("raw", PayloadFormat::Raw),
    ("string", PayloadFormat::String),
    ("avro", PayloadFormat::Structured(Format::Avro)),
    ("json", PayloadFormat::Structured(Format::Json)),
    ("protobuf", PayloadFormat::Structured(Format::Protobuf)),
    name_primitive("long", &Primitive::Int64),
    name_primitive("int", &Primitive::Int32),
    name_primitive("short", &Primitive::Int16),
    name_primitive("float", &Primitive::Float),
    name_primitive("double", &Primitive::Double),
    name_primitive("boolean", &Primitive::Boolean),
    name_primitive("uuid", &Primitive::Uuid),
];

const fn name_primitive(name: &'static str, primitive: &'static Primitive) -> (&'static str, PayloadFormat) {
    (name, PayloadFormat::Primitive(name, primitive))
}
