//! Pulsar's primitive payloads, as its Java client writes them.

use colstream_schema::{Primitive, Scalar, definition::Leaf, ticks_per_second};
use encoding_rs::Encoding;

use crate::{
    CodecError, Result,
    column::{Builder, Converter, Number, Values, extend_default},
    decode::Tile,
    encode::{
        BinaryValues, CoercedColumn, CoercedValues, ColumnEncoder, ValidityPrefix, create_bounded_encoder,
        create_fixed_width_encoder, create_raw_encoder,
    },
    raw::Span,
    time::{NANOS_PER_SECOND, SECONDS_PER_DAY, Timestamp, select_decoded_type},
    uuid_text::{format_uuids, validate_uuid, validate_uuids},
};

const NANOS_PER_MILLI: i64 = 1_000_000;

/// The decoder for one primitive type.
pub(crate) enum Program {
    /// Raw bytes, or text in UTF-8.
    Bytes,
    Text(Charset),
    Uuid,
    Boolean,
    /// A big-endian integer with this size in bytes.
    Integer(usize, Converter),
    Float(usize, Converter),
    Instant(Scalar),
    LocalDateTime(Scalar),
}

#[derive(Clone, Copy)]
pub(crate) enum Charset {
    /// `encoding_rs` maps this label to windows-1252, unlike Java.
    Latin1,
    Other(&'static Encoding),
}

impl Charset {
    /// Resolves a Java charset name. Returns `None` for UTF-8.
    fn new(name: Option<&String>) -> Result<Option<Self>> {
        let Some(name) = name else { return Ok(None) };
        Ok(match name.to_uppercase().as_str() {
            "UTF-8" | "UTF8" | "US-ASCII" => None,
            "ISO-8859-1" => Some(Self::Latin1),
            "UTF-16" => Some(Self::Other(encoding_rs::UTF_16BE)),
            _ => Some(Self::Other(
                Encoding::for_label_no_replacement(name.as_bytes())
                    .ok_or_else(|| CodecError::config(format_args!("the charset `{name}` is not supported")))?,
            )),
        })
    }

    fn decode(self, bytes: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
        match self {
            Self::Latin1 => Some(encoding_rs::mem::decode_latin1(bytes)),
            Self::Other(encoding) => {
                let mark = Encoding::for_bom(bytes).filter(|(marked, _)| is_utf16(encoding) && is_utf16(marked));
                let (encoding, skipped) = mark.unwrap_or((encoding, 0));
                encoding.decode_without_bom_handling_and_without_replacement(&bytes[skipped..])
            }
        }
    }

    fn encode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Latin1 => text.chars().map(|character| u8::try_from(character).ok()).collect(),
            Self::Other(encoding) if encoding == encoding_rs::UTF_16BE => {
                Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect())
            }
            Self::Other(encoding) if encoding == encoding_rs::UTF_16LE => {
                Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
            }
            Self::Other(encoding) => {
                Some(encoding.encode(text)).filter(|(_, _, is_lossy)| !is_lossy).map(|(bytes, ..)| bytes.into_owned())
            }
        }
    }
}

fn is_utf16(encoding: &Encoding) -> bool {
    encoding == encoding_rs::UTF_16BE || encoding == encoding_rs::UTF_16LE
}

impl Program {
    /// `primitive` is `None` for raw bytes.
    pub(crate) fn new(primitive: Option<&Primitive>, to: &Scalar) -> Result<Self> {
        let Some(primitive) = primitive else { return Ok(Self::Bytes) };
        let convert = || Converter::new(&primitive.leaf().scalar, to);
        Ok(match primitive {
            Primitive::String(name) => Charset::new(name.as_ref())?.map_or(Self::Bytes, Self::Text),
            Primitive::Uuid => Self::Uuid,
            Primitive::Boolean => Self::Boolean,
            Primitive::Int8 => Self::Integer(1, convert()),
            Primitive::Int16 => Self::Integer(2, convert()),
            Primitive::Int32 => Self::Integer(4, convert()),
            Primitive::Int64 | Primitive::LocalDate | Primitive::LocalTime => Self::Integer(8, convert()),
            Primitive::Date | Primitive::Time | Primitive::Timestamp => Self::Integer(8, Converter::new(&MILLIS, to)),
            Primitive::Float => Self::Float(4, convert()),
            Primitive::Double => Self::Float(8, convert()),
            Primitive::Instant => Self::Instant(select_decoded_type(&primitive.leaf().scalar, to).clone()),
            Primitive::LocalDateTime => Self::LocalDateTime(select_decoded_type(&primitive.leaf().scalar, to).clone()),
        })
    }

    #[inline]
    pub(crate) fn decode(&self, message: &[u8], builder: &mut Builder) -> Result<()> {
        let to_timestamp = |seconds: Option<i64>, nanos: i64| match seconds {
            Some(seconds) if (0..NANOS_PER_SECOND).contains(&nanos) => Ok(Timestamp { seconds, nanos }),
            _ => Err(CodecError::malformed("the seconds or nanoseconds of the timestamp are out of range")),
        };
        match self {
            Self::Bytes => builder.push_bytes(message)?,
            Self::Text(charset) => builder.push_bytes(
                charset
                    .decode(message)
                    .ok_or_else(|| CodecError::malformed("the string is not valid in the charset of its schema"))?
                    .as_bytes(),
            )?,
            Self::Uuid => builder.push_bytes(validate_uuid(message)?)?,
            Self::Boolean => builder.push_bits((read_be_integer(check_len(message, 1)?) != 0).into()),
            Self::Integer(size, convert) => convert
                .push_integer(read_be_integer(check_len(message, *size)?), builder)
                .map_err(|error| match convert.target() {
                    Scalar::Date | Scalar::Time(_) => {
                        error.with_hint("set `readerSchema` to the type TIMESTAMP to read any DATE or TIME value")
                    }
                    _ => error,
                })?,
            Self::Float(4, convert) => convert
                .push(Number::Float(f32::from_bits(read_be_integer(check_len(message, 4)?) as u32).into()), builder)?,
            Self::Float(_, convert) => {
                convert.push(Number::Float(f64::from_bits(read_be_integer(check_len(message, 8)?) as u64)), builder)?
            }
            Self::Instant(scalar) => {
                let (seconds, nanos) = check_len(message, 12)?.split_at(8);
                builder.push_time(to_timestamp(Some(read_be_integer(seconds)), read_be_integer(nanos))?, scalar)?;
            }
            Self::LocalDateTime(scalar) => {
                let (day, nanos) =
                    check_len(message, 16).map(|bytes| (read_be_integer(&bytes[..8]), read_be_integer(&bytes[8..])))?;
                let seconds =
                    day.checked_mul(SECONDS_PER_DAY).and_then(|seconds| seconds.checked_add(nanos / NANOS_PER_SECOND));
                builder.push_time(to_timestamp(seconds, nanos % NANOS_PER_SECOND)?, scalar)?;
            }
        }
        Ok(())
    }

    /// Appends one row per message. On failure the caller must truncate `builder`.
    pub(crate) fn decode_tile(&self, tile: &Tile<'_>, builder: &mut Builder) -> Option<()> {
        let words = |size: usize| {
            let word = move |body: &crate::decode::Body| {
                i64::from_be_bytes(*tile.data.window(body.start).1.first_chunk().unwrap_or(&[0; 8])) >> (64 - 8 * size)
            };
            tile.bodies
                .iter()
                .fold(true, |has_size, body| has_size & ((body.end - body.start) as usize == size))
                .then(|| tile.bodies.iter().map(word))
        };
        match (self, &mut builder.values) {
            (Self::Bytes, Values::Bytes(out)) => {
                let spans: Vec<_> =
                    tile.bodies.iter().map(|body| Span { start: body.start, len: body.end - body.start }).collect();
                return out.extend(tile.data.bytes(), &spans).then_some(());
            }
            (Self::Float(8, _), Values::Bits64(out)) => out.extend(words(8)?),
            (Self::Float(4, _), Values::Bits32(out)) => out.extend(words(4)?.map(|bits| bits as i32)),
            (Self::Integer(size, convert), Values::Bits64(out)) if convert.is_integral() => {
                for (out, value) in extend_default(out, tile.bodies.len()).iter_mut().zip(words(*size)?) {
                    *out = convert.convert_i64(value)?;
                }
            }
            _ => tile.bodies.iter().try_for_each(|body| self.decode(&tile.data.bytes()[body.range()], builder).ok())?,
        }
        Some(())
    }
}

/// The wire representation of DATE, TIME and TIMESTAMP.
const MILLIS: Scalar = Scalar::Timestamp { unit: arrow_schema::TimeUnit::Millisecond, utc: true };

#[inline]
fn check_len(message: &[u8], size: usize) -> Result<&[u8]> {
    if message.len() == size {
        Ok(message)
    } else {
        Err(CodecError::malformed(format_args!(
            "the message has {} bytes, but its type requires {size}",
            message.len()
        )))
    }
}

#[inline]
fn read_be_integer(bytes: &[u8]) -> i64 {
    bytes[1..].iter().fold((bytes[0] as i8).into(), |sum, &byte| sum << 8 | i64::from(byte))
}

/// Returns the leaf type to which a `column` must be coerced to be encoded as `primitive`.
pub(crate) fn get_wire_leaf(primitive: &Primitive, column: Option<&Scalar>) -> Leaf {
    match (primitive, column) {
        (Primitive::Timestamp, _) | (Primitive::Date | Primitive::Time, Some(Scalar::Timestamp { utc: true, .. })) => {
            MILLIS.into()
        }
        (Primitive::Date | Primitive::Time, _) => primitive.leaf().scalar.into(),
        (Primitive::Uuid, Some(Scalar::Fixed(16))) => Scalar::Fixed(16).into(),
        _ => primitive.leaf(),
    }
}

/// Creates the encoder for `coerced`, which has the type from [`get_wire_leaf`].
pub(crate) fn create_encoder(
    primitive: Option<&Primitive>,
    coerced: CoercedColumn,
    prefix: ValidityPrefix,
) -> Result<Box<dyn ColumnEncoder>> {
    let to_timestamp = |unit| move |ticks| Timestamp::from_ticks(ticks, ticks_per_second(unit));
    Ok(match (primitive, coerced.data) {
        (Some(Primitive::String(name)), CoercedValues::Bytes(text)) => match Charset::new(name.as_ref())? {
            Some(charset) => create_raw_encoder(transcode(&text, charset, &prefix)?, prefix),
            None => create_raw_encoder(text, prefix),
        },
        (Some(Primitive::Uuid), CoercedValues::Bytes(text)) => {
            validate_uuids(&text, &prefix)?;
            create_raw_encoder(text, prefix)
        }
        (Some(Primitive::Uuid), CoercedValues::Fixed(bytes, _)) => create_raw_encoder(format_uuids(&bytes)?, prefix),
        (_, CoercedValues::Bytes(values)) => create_raw_encoder(values, prefix),
        (_, CoercedValues::Boolean(values)) => create_fixed_width_encoder(values, prefix, |value| [value]),
        (_, CoercedValues::Float32(values)) => create_fixed_width_encoder(values, prefix, f32::to_be_bytes),
        (_, CoercedValues::Float64(values)) => create_fixed_width_encoder(values, prefix, f64::to_be_bytes),
        (Some(Primitive::Int8), CoercedValues::Int32(values)) => {
            create_fixed_width_encoder(values, prefix, |value| [value as u8])
        }
        (Some(Primitive::Int16), CoercedValues::Int32(values)) => {
            create_fixed_width_encoder(values, prefix, |value| (value as i16).to_be_bytes())
        }
        (Some(Primitive::Int32), CoercedValues::Int32(values)) => {
            create_fixed_width_encoder(values, prefix, i32::to_be_bytes)
        }
        (_, CoercedValues::Int32(values)) => {
            let factor = if primitive == Some(&Primitive::Date) {
                SECONDS_PER_DAY * NANOS_PER_SECOND / NANOS_PER_MILLI
            } else {
                1
            };
            create_fixed_width_encoder(values, prefix, move |value| (i64::from(value) * factor).to_be_bytes())
        }
        (_, CoercedValues::Int64(values)) => create_fixed_width_encoder(values, prefix, i64::to_be_bytes),
        (Some(Primitive::Instant), CoercedValues::Time(values, unit)) => {
            create_bounded_encoder(values, prefix, move |ticks, out| {
                let Timestamp { seconds, nanos } = to_timestamp(unit)(ticks);
                *out = (i128::from(seconds) << 64 | i128::from(nanos) << 32).to_be_bytes();
                12
            })
        }
        (_, CoercedValues::Time(values, unit)) => create_fixed_width_encoder(values, prefix, move |ticks| {
            let Timestamp { seconds, nanos } = to_timestamp(unit)(ticks);
            let day = seconds.div_euclid(SECONDS_PER_DAY);
            let nanos_of_day = seconds.rem_euclid(SECONDS_PER_DAY) * NANOS_PER_SECOND + nanos;
            (i128::from(day) << 64 | i128::from(nanos_of_day)).to_be_bytes()
        }),
        _ => unreachable!("a primitive is coerced to one of the layouts above"),
    })
}

fn transcode(text: &BinaryValues, charset: Charset, prefix: &ValidityPrefix) -> Result<BinaryValues> {
    BinaryValues::collect(text.len(), |row, out| {
        let bytes = charset.encode(&String::from_utf8_lossy(if prefix.is_valid(row) { text.value(row) } else { b"" }));
        out.extend(bytes.ok_or_else(|| {
            CodecError::malformed("the string contains a character that the charset of the schema cannot encode")
                .at_row(row as u64)
        })?);
        Ok(())
    })
}
