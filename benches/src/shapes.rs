//! The message shapes of the benchmarks, and their seeded values.

use apache_avro::types::Value;
use fastrand::Rng;

/// A type and the distribution of its values.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "each variant is the type of that name; a number is the maximum value or length")]
pub enum Shape {
    Boolean,
    Int(i32),
    Long(i64),
    Float,
    /// A double that uses its full precision.
    Double,
    /// A double with two decimals.
    Price,
    Decimal,
    Timestamp,
    /// An alphanumeric string with a length in this range.
    Word(usize, usize),
    /// Sentences with a length in this range, including some quotes, newlines and non-ASCII characters.
    Prose(usize, usize),
    Enum(&'static [&'static str]),
    /// Null with this probability.
    Nullable(f32, Box<Shape>),
    List(usize, Box<Shape>),
    Map(usize, Box<Shape>),
    Union(Vec<Shape>),
    Record(Vec<(String, Shape)>),
}

fn record<const N: usize>(fields: [(&str, Shape); N]) -> Shape {
    Shape::Record(fields.into_iter().map(|(name, shape)| (name.to_owned(), shape)).collect())
}

fn nullable(probability: f32, shape: Shape) -> Shape {
    Shape::Nullable(probability, shape.into())
}

/// Returns a record of 60 nullable columns of common types.
pub fn wide() -> Shape {
    columns(60)
}

/// Returns a record of `count` nullable columns of common types.
pub fn columns(count: usize) -> Shape {
    use Shape::{Boolean, Double, Int, Long, Price, Word};
    let kinds = [Long(1 << 40), Word(4, 20), Price, Int(100_000), Boolean, Double];
    Shape::Record(
        (0..count)
            .map(|index| (format!("column_{index}"), nullable(0.25, kinds[index % kinds.len()].clone())))
            .collect(),
    )
}

/// Debezium's envelope.
fn change_data() -> Shape {
    use Shape::{Boolean, Decimal, Int, Long, Timestamp, Word};
    let row = || {
        record([
            ("id", Long(1 << 40)),
            ("name", Word(8, 24)),
            ("email", nullable(0.1, Word(14, 30))),
            ("balance", Decimal),
            ("active", Boolean),
            ("updated", Timestamp),
            ("level", nullable(0.2, Int(10))),
        ])
    };
    let source = record([
        ("version", Word(11, 11)),
        ("connector", Word(10, 10)),
        ("ts_ms", Long(1 << 41)),
        ("snapshot", nullable(0.1, Word(5, 5))),
        ("db", Word(9, 9)),
        ("table", Word(6, 12)),
        ("tx_id", nullable(0.05, Long(1 << 30))),
        ("lsn", nullable(0.05, Long(1 << 36))),
    ]);
    record([
        ("before", nullable(0.6, row())),
        ("after", nullable(0.1, row())),
        ("source", source),
        ("op", Word(1, 1)),
        ("ts_ms", nullable(0.01, Long(1 << 41))),
    ])
}

/// Returns the log record of an advertising auction. It is not in [`all`], so the codec benchmarks never run it.
pub fn ad_auction() -> Shape {
    use Shape::{Boolean, Decimal, Enum, Float, Int, List, Long, Map, Price, Timestamp, Word};
    let geo = record([
        ("country", Word(3, 3)),
        ("region", nullable(0.2, Word(2, 3))),
        ("lat", nullable(0.5, Float)),
        ("lon", nullable(0.5, Float)),
    ]);
    let device = record([
        ("kind", Enum(&["PHONE", "TABLET", "DESKTOP", "TV", "OTHER"])),
        ("os", nullable(0.05, Word(3, 7))),
        ("ip", Word(9, 15)),
        ("geo", nullable(0.15, geo)),
    ]);
    let bid = record([("bidder", Int(400)), ("price", Price), ("deal", nullable(0.8, Word(10, 10))), ("won", Boolean)]);
    record([
        ("auction_id", Word(36, 36)),
        ("time", Timestamp),
        ("publisher", Long(1 << 24)),
        ("domain", nullable(0.3, Word(8, 28))),
        ("device", device),
        ("segments", List(6, Int(50_000).into())),
        ("bids", List(4, bid.into())),
        ("clearing_price", nullable(0.35, Decimal)),
        ("has_consent", nullable(0.1, Boolean)),
        ("experiments", Map(2, Word(1, 7).into())),
    ])
}

/// Returns the extreme shapes and their names.
pub fn extreme() -> Vec<(&'static str, Shape)> {
    use Shape::{Double, List, Long, Prose, Word};
    let level = |inner| record([("id", Long(1 << 20)), ("tag", Word(3, 8)), ("next", nullable(0.02, inner))]);
    let megabyte = record([("text", Prose(400_000, 600_000)), ("readings", List(130_000, Double.into()))]);
    vec![
        ("1000-columns", columns(1000)),
        ("25-levels", (0..24).fold(record([("last", Double)]), |inner, _| level(inner))),
        ("megabyte", megabyte),
    ]
}

/// Returns the typical shapes and their names.
pub fn all() -> Vec<(&'static str, Shape)> {
    use Shape::{Boolean, Decimal, Double, Enum, Float, Int, List, Long, Map, Price, Prose, Timestamp, Union, Word};
    let id = || Long(1 << 40);
    let flat = record([
        ("id", id()),
        ("created", Timestamp),
        ("user", Word(6, 16)),
        ("country", Word(2, 2)),
        ("quantity", Int(500)),
        ("price", Price),
        ("score", Float),
        ("paid", Boolean),
        ("session", Word(32, 32)),
        ("visits", Long(100_000)),
    ]);
    let address = || {
        record([
            ("street", Word(10, 30)),
            ("city", Word(4, 14)),
            ("zip", Int(99_999)),
            ("place", record([("lat", Double), ("lon", Double)])),
        ])
    };
    let customer = record([
        ("name", Word(8, 24)),
        ("age", nullable(0.1, Int(90))),
        ("home", address()),
        ("work", nullable(0.4, address())),
    ]);
    let line = record([("sku", Word(8, 12)), ("count", Int(20)), ("price", Price)]);
    vec![
        ("tiny", record([("id", Int(1_000_000)), ("value", Float)])),
        ("flat", flat),
        ("wide-nullable", wide()),
        ("long-text", record([("id", id()), ("title", Prose(20, 80)), ("body", Prose(400, 2000))])),
        (
            "nested",
            record([
                ("id", id()),
                ("customer", customer),
                ("device", record([("os", Word(3, 8)), ("build", Int(5000))])),
            ]),
        ),
        (
            "arrays-maps",
            record([
                ("id", id()),
                ("readings", List(12, Long(1 << 20).into())),
                ("tags", List(5, Word(3, 12).into())),
                ("lines", List(6, line.into())),
                ("labels", Map(5, Word(3, 16).into())),
            ]),
        ),
        (
            "unions-enums-decimals",
            record([
                ("id", id()),
                ("status", Enum(&["NEW", "PAID", "SHIPPED", "DELIVERED", "RETURNED"])),
                ("amount", Decimal),
                ("tax", nullable(0.3, Decimal)),
                ("currency", Enum(&["EUR", "USD", "GBP", "JPY"])),
                ("reading", Union(vec![Long(1 << 30), Price, Word(4, 16), Boolean])),
                (
                    "payment",
                    Union(vec![
                        record([("digits", Word(4, 4)), ("expiry", Int(1299))]),
                        record([("iban", Word(22, 22))]),
                    ]),
                ),
            ]),
        ),
        ("change-data", change_data()),
    ]
}

impl Shape {
    /// Generates a random value.
    pub fn value(&self, rng: &mut Rng) -> Value {
        let word = |rng: &mut Rng, min, max| (0..rng.usize(min..=max)).map(|_| rng.alphanumeric()).collect::<String>();
        match self {
            Self::Boolean => Value::Boolean(rng.bool()),
            Self::Int(max) => Value::Int(rng.i32(0..=*max)),
            Self::Long(max) => Value::Long(rng.i64(0..=*max)),
            Self::Float => Value::Float(rng.f32() * 100.0),
            Self::Double => Value::Double(rng.f64() * 360.0 - 180.0),
            Self::Price => Value::Double(f64::from(rng.u32(..100_000)) / 100.0),
            Self::Decimal => {
                let bytes = rng.i32(-1_000_000..100_000_000).to_be_bytes();
                Value::Decimal(
                    apache_avro::Decimal::new(
                        &bytes[usize::from(matches!(bytes, [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..]))..],
                    )
                    .unwrap(),
                )
            }
            Self::Timestamp => Value::TimestampMicros(1_750_000_000_000_000 + rng.i64(0..30_000_000_000_000)),
            Self::Word(min, max) => Value::String(word(rng, *min, *max)),
            Self::Prose(min, max) => {
                let (len, mut text) = (rng.usize(min..=max), String::new());
                while text.len() < len {
                    text += &word(rng, 2, 9);
                    text += match rng.u8(..100) {
                        0 => "\n",
                        1 => "\" ",
                        2 => "é ",
                        _ => " ",
                    };
                }
                Value::String(text)
            }
            Self::Enum(symbols) => {
                let index = rng.usize(..symbols.len());
                Value::Enum(index as u32, symbols[index].to_owned())
            }
            Self::Nullable(probability, _) if rng.f32() < *probability => Value::Union(0, Value::Null.into()),
            Self::Nullable(_, shape) => Value::Union(1, shape.value(rng).into()),
            Self::List(max, item) => Value::Array((0..rng.usize(..=max)).map(|_| item.value(rng)).collect()),
            Self::Map(max, value) => {
                Value::Map((0..rng.usize(..=max)).map(|_| (word(rng, 4, 10), value.value(rng))).collect())
            }
            Self::Union(branches) => {
                let index = rng.usize(..branches.len());
                Value::Union(index as u32, branches[index].value(rng).into())
            }
            Self::Record(fields) => {
                Value::Record(fields.iter().map(|(name, shape)| (name.clone(), shape.value(rng))).collect())
            }
        }
    }
}
