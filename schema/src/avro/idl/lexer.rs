//! Splits Avro IDL into tokens.

use crate::{Result, SchemaError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TokenKind {
    /// An identifier, a keyword or a number.
    Word,
    /// A string literal, with its quotes.
    String,
    Symbol,
    End,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) kind: TokenKind,
    pub(super) text: &'a str,
    /// The content of the documentation comment that precedes the token.
    pub(super) doc: Option<&'a str>,
    pub(super) offset: usize,
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    source: &'a str,
    offset: usize,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source: source.trim_start_matches('\u{feff}'), offset: 0 }
    }

    pub(super) fn read_token(&mut self) -> Result<Token<'a>> {
        let doc = self.skip_comments()?;
        let rest = &self.source[self.offset..];
        let is_word = |character: char| {
            !character.is_whitespace() && (!character.is_ascii_punctuation() || "_`.-+".contains(character))
        };
        let (kind, length) = match rest.chars().next() {
            // Old editors end a file with the SUB character.
            None | Some('\u{1a}') => (TokenKind::End, 0),
            Some('"') => {
                let length =
                    measure_string(rest).ok_or_else(|| self.create_error(self.offset, "unterminated string"))?;
                (TokenKind::String, length)
            }
            Some(first) if is_word(first) => (TokenKind::Word, rest.find(|next| !is_word(next)).unwrap_or(rest.len())),
            Some(first) => (TokenKind::Symbol, first.len_utf8()),
        };
        self.offset += length;
        Ok(Token { kind, text: &rest[..length], doc, offset: self.offset - length })
    }

    /// Skips whitespace and comments. Returns the content of the last documentation comment.
    fn skip_comments(&mut self) -> Result<Option<&'a str>> {
        let mut doc = None;
        loop {
            let rest = self.source[self.offset..].trim_start();
            self.offset = self.source.len() - rest.len();
            if rest.starts_with("//") {
                self.offset += rest.find(['\n', '\r']).unwrap_or(rest.len());
            } else if let Some(comment) = rest.strip_prefix("/*") {
                let length =
                    comment.find("*/").ok_or_else(|| self.create_error(self.offset, "unterminated comment"))?;
                doc = comment[..length].strip_prefix('*').or(doc);
                self.offset += length + "/**/".len();
            } else {
                return Ok(doc);
            }
        }
    }

    pub(super) fn create_error(&self, offset: usize, message: impl std::fmt::Display) -> SchemaError {
        let before = &self.source[..offset];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        SchemaError::invalid(format!("invalid Avro IDL at line {line}, column {column}: {message}"))
    }
}

/// Returns the length of the string literal at the start of `text`.
fn measure_string(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (index, b'"') => return Some(index + 1),
            (_, b'\\') => _ = bytes.next(),
            (_, b'\n') => return None,
            _ => {}
        }
    }
}

/// Returns the value of a string literal with Java's escapes, or `None` if an escape is invalid.
pub(super) fn parse_string(literal: &str) -> Option<String> {
    let mut rest = literal.strip_prefix('"')?.strip_suffix('"')?;
    let mut units = Vec::new();
    while let Some((text, escape)) = rest.split_once('\\') {
        units.extend(text.encode_utf16());
        let (unit, length) = match *escape.as_bytes().first()? {
            b'u' => (u16::from_str_radix(escape.get(1..5)?, 16).ok()?, 5),
            first @ b'0'..=b'7' => {
                let max_length = if first <= b'3' { 3 } else { 2 };
                let length = escape.bytes().take(max_length).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
                (u16::from_str_radix(&escape[..length], 8).ok()?, length)
            }
            name => (b"\n\r\t\x08\x0c\\'\"/"[b"nrtbf\\'\"/".iter().position(|&other| other == name)?].into(), 1),
        };
        units.push(unit);
        rest = &escape[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).ok()
}

/// Returns the value of one of Java's integer literals.
pub(super) fn parse_integer(literal: &str) -> Option<i128> {
    let literal = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    let (sign, digits) = literal.strip_prefix('-').map_or((1, literal), |digits| (-1, digits));
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    Some(sign * i128::from(u64::from_str_radix(digits, radix).ok()?))
}

/// Returns the value of one of Java's floating-point literals.
pub(super) fn parse_float(literal: &str) -> Option<f64> {
    let unsigned = literal.strip_prefix(['+', '-']).unwrap_or(literal);
    if matches!(unsigned, "NaN" | "Infinity") {
        return literal.parse().ok();
    }
    let unsigned = unsigned.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(unsigned).to_ascii_lowercase();
    let magnitude = if let Some(hexadecimal) = unsigned.strip_prefix("0x") {
        let (mantissa, exponent) = hexadecimal.split_once('p')?;
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits = integer.chars().chain(fraction.chars());
        let mantissa = digits.try_fold(0.0, |sum, digit| Some(sum * 16.0 + f64::from(digit.to_digit(16)?)))?;
        mantissa
            * (f64::from(exponent.parse::<i32>().ok()?) - 4.0 * f64::from(u16::try_from(fraction.len()).ok()?)).exp2()
    } else if unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        unsigned.parse().ok()?
    } else {
        return None;
    };
    Some(if literal.starts_with('-') { -magnitude } else { magnitude })
}

/// Removes the asterisks or the indentation that start each line of a documentation comment.
pub(super) fn format_doc(comment: &str) -> String {
    let mut lines: Vec<_> = comment.trim().lines().collect();
    let has_stars = lines.iter().skip(1).all(|line| line.trim_start().starts_with('*'));
    let measure_indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let indent = lines.iter().skip(1).filter(|line| !line.trim().is_empty()).map(|line| measure_indent(line)).min();
    for line in &mut lines {
        *line = match line.trim_start().strip_prefix('*').filter(|_| has_stars) {
            Some(text) => text.strip_prefix(' ').unwrap_or(text),
            None => &line[measure_indent(line).min(indent.unwrap_or(0))..],
        };
    }
    lines.join("\n")
}
