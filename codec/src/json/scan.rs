//! JSON syntax: whitespace, strings and value skipping. Positions are passed and returned by value.

use super::number;
use crate::{
    CodecError, Result,
    limits::MAX_DEPTH,
    raw::{Appender, append_prefix, find_special_bytes, is_special},
    varint::load_word,
};

/// Returns the byte at `position`, or zero if it is out of bounds.
#[inline(always)]
pub(super) fn byte_at(bytes: &[u8], position: usize) -> u8 {
    bytes.get(position).copied().unwrap_or(0)
}

#[inline(always)]
pub(super) fn bytes_from(bytes: &[u8], position: usize) -> &[u8] {
    bytes.get(position..).unwrap_or_default()
}

#[inline(always)]
pub(super) fn skip_whitespace(bytes: &[u8], position: usize) -> usize {
    match byte_at(bytes, position) {
        b'!'.. => position,
        b' ' if byte_at(bytes, position + 1) > b' ' => position + 1,
        _ => skip_indent(bytes, position),
    }
}

fn skip_indent(bytes: &[u8], mut position: usize) -> usize {
    while matches!(byte_at(bytes, position), b' ' | b'\n' | b'\r' | b'\t') {
        position +=
            1 + (load_word(bytes_from(bytes, position + 1), 0) ^ 0x2020_2020_2020_2020).trailing_zeros() as usize / 8;
    }
    position
}

#[cold]
pub(super) fn unexpected(bytes: &[u8], position: usize, expected: &str) -> CodecError {
    let rest = bytes_from(bytes, position);
    let found = String::from_utf8_lossy(&rest[..rest.len().min(24)]);
    let found: String = found.chars().map(|character| if character.is_control() { ' ' } else { character }).collect();
    let found = if rest.is_empty() { "the end of the message".to_owned() } else { format!("`{}`", found.trim_end()) };
    CodecError::malformed(format_args!("expected {expected}, found {found}")).at_byte(position)
}

/// Skips whitespace, requires `byte`, and returns the position after it.
#[inline(always)]
pub(super) fn expect(bytes: &[u8], position: usize, byte: u8, expected: &str) -> Result<usize> {
    let position = skip_whitespace(bytes, position);
    if byte_at(bytes, position) == byte { Ok(position + 1) } else { Err(unexpected(bytes, position, expected)) }
}

/// Called after an opening bracket. Returns true and the start of the first item, or false and the position after
/// `close`.
#[inline(always)]
pub(super) fn first_item(bytes: &[u8], position: usize, close: u8) -> (bool, usize) {
    let position = skip_whitespace(bytes, position);
    if byte_at(bytes, position) == close { (false, position + 1) } else { (true, position) }
}

/// Like [`first_item`], but called after an item.
#[inline(always)]
pub(super) fn next_item(bytes: &[u8], position: usize, close: u8) -> Result<(bool, usize)> {
    let position = skip_whitespace(bytes, position);
    match byte_at(bytes, position) {
        b',' => Ok((true, skip_whitespace(bytes, position + 1))),
        byte if byte == close => Ok((false, position + 1)),
        _ => Err(unexpected(bytes, position, if close == b'}' { "`,` or `}`" } else { "`,` or `]`" })),
    }
}

/// Returns the position of the next quote, backslash or control character, or the length of `bytes`.
#[inline(always)]
pub(super) fn find_unescaped_end(bytes: &[u8], mut position: usize) -> usize {
    while let Some(chunk) = bytes.get(position..).and_then(<[u8]>::first_chunk) {
        match find_special_bytes(chunk) {
            0 => position += chunk.len(),
            found => return position + found.trailing_zeros() as usize,
        }
    }
    position + count_unescaped(bytes_from(bytes, position))
}

#[cold]
fn count_unescaped(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| !is_special(byte)).count()
}

/// The content of a string, which is `source[..len]`.
pub(super) struct Text<'a> {
    pub(super) source: &'a [u8],
    pub(super) len: usize,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub(super) fn bytes(&self) -> &'a [u8] {
        &self.source[..self.len]
    }
}

/// Reads the string that opens at `quote`, and returns its content and the position after it.
#[inline(always)]
pub(super) fn read_string<'a>(bytes: &'a [u8], quote: usize, scratch: &'a mut Vec<u8>) -> Result<(Text<'a>, usize)> {
    let end = find_unescaped_end(bytes, quote + 1);
    if byte_at(bytes, end) == b'"' {
        return Ok((Text { source: &bytes[quote + 1..], len: end - quote - 1 }, end + 1));
    }
    scratch.clear();
    let end = unescape(bytes, quote + 1, end, &mut Appender::new(scratch))?;
    Ok((Text { source: scratch, len: scratch.len() }, end))
}

/// Reads a key and its colon, and returns the key and the start of its value.
#[inline(always)]
pub(super) fn read_key<'a>(bytes: &'a [u8], position: usize, scratch: &'a mut Vec<u8>) -> Result<(Text<'a>, usize)> {
    if byte_at(bytes, position) != b'"' {
        return Err(unexpected(bytes, position, "a quoted key"));
    }
    let (key, end) = read_string(bytes, position, scratch)?;
    Ok((key, skip_whitespace(bytes, expect(bytes, end, b':', "`:`")?)))
}

/// Unescapes a string into `out` and returns the position after its closing quote. `start..end` contains no escape.
pub(super) fn unescape(bytes: &[u8], mut start: usize, mut end: usize, out: &mut Appender<'_>) -> Result<usize> {
    out.extend(&bytes[start..end]);
    loop {
        start = end + 2;
        match (byte_at(bytes, end), byte_at(bytes, end + 1)) {
            (b'"', _) => return Ok(end + 1),
            (b'\\', b'u') => {
                let (character, len) = unicode_escape(bytes_from(bytes, end))
                    .ok_or_else(|| unexpected(bytes, end, "a valid code point or surrogate pair after `\\u`"))?;
                out.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
                start = end + len;
            }
            (b'\\', character) if ESCAPED[usize::from(character)] != 0 => {
                out.extend(&[ESCAPED[usize::from(character)]])
            }
            (b'\\', _) => return Err(unexpected(bytes, end, "a valid escape sequence")),
            _ => {
                return Err(unexpected(bytes, end, "a closing quote or an escaped control character"));
            }
        }
        end = start + out.extend_until_special(bytes_from(bytes, start));
    }
}

/// Maps the character after a backslash to the byte that it denotes, or to 0 if the escape is invalid.
const ESCAPED: [u8; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 8 {
        table[b"\"\\/bfnrt"[index] as usize] = b"\"\\/\x08\x0c\n\r\t"[index];
        index += 1;
    }
    table
};

fn unicode_escape(bytes: &[u8]) -> Option<(char, usize)> {
    let unit = |start: usize| {
        let digits = bytes.get(start..start + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)?))
    };
    match unit(0)? {
        high @ 0xd800..0xdc00 => {
            let low = unit(6).filter(|low| (0xdc00..0xe000).contains(low))?;
            Some((char::from_u32(0x1_0000 + ((high - 0xd800) << 10) + (low - 0xdc00))?, 12))
        }
        other => Some((char::from_u32(other)?, 6)),
    }
}

/// Returns the position after the string that opens at `quote`. The content is not decoded, so unpaired surrogates are
/// accepted.
#[inline]
fn skip_string(bytes: &[u8], quote: usize) -> Result<usize> {
    let mut position = find_unescaped_end(bytes, quote + 1);
    loop {
        let escape_len = match (byte_at(bytes, position), byte_at(bytes, position + 1)) {
            (b'"', _) => return Ok(position + 1),
            (b'\\', b'u') if (2..6).all(|offset| byte_at(bytes, position + offset).is_ascii_hexdigit()) => 6,
            (b'\\', character) if ESCAPED[usize::from(character)] != 0 => 2,
            _ => return Err(unexpected(bytes, position, "a valid escape sequence or a closing quote")),
        };
        position = find_unescaped_end(bytes, position + escape_len);
    }
}

pub(super) fn check_utf8(message: &[u8]) -> Result<()> {
    match simdutf8::compat::from_utf8(message) {
        Ok(_) => Ok(()),
        Err(error) => Err(CodecError::malformed("the message is not valid UTF-8").at_byte(error.valid_up_to())),
    }
}

/// Checks that only whitespace follows `position`.
pub(super) fn expect_end(message: &[u8], position: usize) -> Result<()> {
    match skip_whitespace(message, position) {
        end if end == message.len() => Ok(()),
        end => Err(unexpected(message, end, "the end of the message")),
    }
}

/// Checks that `message` is one JSON value, which starts at `start`.
pub(super) fn validate(message: &[u8], start: usize) -> Result<()> {
    check_utf8(message)?;
    expect_end(message, skip_value(message, start, 0)?)
}

/// Validates the syntax of the value at `position`, and returns the position after it.
pub(super) fn skip_value(bytes: &[u8], position: usize, depth: usize) -> Result<usize> {
    match byte_at(bytes, position) {
        b'"' => skip_string(bytes, position),
        b'{' | b'[' if depth >= MAX_DEPTH => Err(CodecError::too_deep().at_byte(position)),
        open @ (b'{' | b'[') => {
            let close = open + 2;
            let (mut more, mut position) = first_item(bytes, position + 1, close);
            while more {
                if open == b'{' {
                    if byte_at(bytes, position) != b'"' {
                        return Err(unexpected(bytes, position, "a quoted key"));
                    }
                    position = skip_whitespace(bytes, expect(bytes, skip_string(bytes, position)?, b':', "`:`")?);
                }
                (more, position) = next_item(bytes, skip_value(bytes, position, depth + 1)?, close)?;
            }
            Ok(position)
        }
        _ => {
            let mut words = ["null", "true", "false", "NaN", "Infinity", "-Infinity"].into_iter();
            let end = number::scan(bytes, position).map(|number| number.end);
            end.or_else(|| {
                words
                    .find(|word| bytes_from(bytes, position).starts_with(word.as_bytes()))
                    .map(|word| position + word.len())
            })
            .ok_or_else(|| unexpected(bytes, position, "a JSON value"))
        }
    }
}

/// Appends a validated value without the whitespace between its tokens.
pub(super) fn append_compact(value: &[u8], out: &mut Vec<u8>) {
    let mut position = 0;
    while let Some(&byte) = value.get(position) {
        let mut end = position + 1;
        if byte == b'"' {
            end = find_unescaped_end(value, end);
            while byte_at(value, end) == b'\\' {
                end = find_unescaped_end(value, end + 2);
            }
            end += 1;
        }
        append_prefix::<32>(out, &value[position..], if byte > b' ' { end - position } else { 0 });
        position = end;
    }
}
