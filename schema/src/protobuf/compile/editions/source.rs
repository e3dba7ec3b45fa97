//! Rewrites the text of an edition to proto2 that has the same declarations, on the same lines.

use std::{fmt::Write, ops::Range};

use prost_reflect::DynamicMessage;

use super::{DESCRIPTOR_FILE, EDITIONS, UNSUPPORTED_EDITION, get_children_mut, merge};
use crate::Result;

/// What the proto2 text does not express.
pub(in crate::protobuf::compile) struct EditionSource {
    pub(super) edition: i32,
    /// Whether `descriptor.proto`, which declares the features, was added as the last import.
    pub(super) adds_import: bool,
    /// The path of names of each type that is declared `local` or `export`, and its `SymbolVisibility`.
    visibilities: Vec<(Vec<String>, u8)>,
}

impl EditionSource {
    /// Makes the descriptor of the proto2 text equal to that of the original, except for its syntax.
    pub(super) fn restore(&self, file: &mut DynamicMessage) -> Result<()> {
        if self.adds_import
            && let Some(dependencies) = file.get_field_by_name_mut("dependency").and_then(|list| list.as_list_mut())
        {
            dependencies.pop();
        }
        self.visibilities.iter().try_for_each(|(path, visibility)| set_visibility(file, path, *visibility))
    }
}

fn set_visibility(parent: &mut DynamicMessage, path: &[String], visibility: u8) -> Result<()> {
    const MESSAGE_TAG: u8 = 11 << 3;
    const ENUM_TAG: u8 = 6 << 3;
    let Some((name, rest)) = path.split_first() else { return Ok(()) };
    for (list, tag) in [("message_type", MESSAGE_TAG), ("nested_type", MESSAGE_TAG), ("enum_type", ENUM_TAG)] {
        for child in get_children_mut(parent, list) {
            if child.get_field_by_name("name").is_some_and(|other| other.as_str() == Some(name)) {
                return if rest.is_empty() {
                    merge(child, &[tag, visibility])
                } else {
                    set_visibility(child, rest, visibility)
                };
            }
        }
    }
    Ok(())
}

/// Returns the proto2 text, or `None` if `text` declares no edition. An error starts with its line number.
pub(in crate::protobuf::compile) fn rewrite_source(text: &str) -> Result<Option<(String, EditionSource)>, String> {
    let mut tokens = Tokens { text, offset: 0 };
    let declaration: Vec<_> = tokens.by_ref().take(3).collect();
    let [keyword @ Token { text: "edition", .. }, Token { text: "=", .. }, value] = declaration[..] else {
        return Ok(None);
    };
    let Some(&(_, edition)) = EDITIONS.iter().find(|(name, _)| *name == value.text.trim_matches(['"', '\''])) else {
        return Err(format_error(text, value, &format!("edition {:.40} {UNSUPPORTED_EDITION}", value.text)));
    };
    let mut rewriter = Rewriter {
        text,
        output: String::new(),
        copied_length: 0,
        blocks: Vec::new(),
        source: EditionSource { edition, adds_import: true, visibilities: Vec::new() },
    };
    rewriter.replace(keyword.get_range(), "syntax");
    rewriter.replace(value.get_range(), "\"proto2\"");
    let mut statement: Vec<Token<'_>> = Vec::new();
    let mut depth = 0_usize;
    for token in tokens {
        // Braces in an option enclose its value, and not a block.
        let is_in_option = depth > 0 || statement.first().is_some_and(|first| first.text == "option");
        match token.text {
            "[" => depth += 1,
            "{" if is_in_option => depth += 1,
            "]" | "}" if depth > 0 => depth -= 1,
            "{" | ";" | "}" if depth == 0 => {
                match token.text {
                    "{" => rewriter.open_block(&statement)?,
                    ";" => rewriter.rewrite_statement(&statement)?,
                    _ => _ = rewriter.blocks.pop(),
                }
                statement.clear();
                continue;
            }
            _ => {}
        }
        statement.push(token);
    }
    rewriter.replace(text.len()..text.len(), "");
    // In an incomplete file, the import would be reported in place of the end of the file.
    rewriter.source.adds_import &= rewriter.blocks.is_empty() && statement.is_empty();
    if rewriter.source.adds_import {
        let _ = write!(rewriter.output, "\nimport \"{DESCRIPTOR_FILE}\";");
    }
    Ok(Some((rewriter.output, rewriter.source)))
}

struct Block<'a> {
    keyword: &'a str,
    name: &'a str,
}

struct Rewriter<'a> {
    text: &'a str,
    output: String,
    copied_length: usize,
    blocks: Vec<Block<'a>>,
    source: EditionSource,
}

impl<'a> Rewriter<'a> {
    fn replace(&mut self, range: Range<usize>, replacement: &str) {
        self.output.push_str(&self.text[self.copied_length..range.start]);
        self.output.push_str(replacement);
        self.copied_length = range.end;
    }

    fn open_block(&mut self, mut header: &[Token<'a>]) -> Result<(), String> {
        if let Some(&group) =
            header.iter().take(2).find(|token| token.text == "group" && header.iter().any(|token| token.text == "="))
        {
            return Err(format_error(
                self.text,
                group,
                "editions have no `group`; use `features.message_encoding = DELIMITED`",
            ));
        }
        if let [modifier @ Token { text: "local" | "export", .. }, _, name] = header {
            self.replace(modifier.get_range(), "");
            let path = self.blocks.iter().map(|block| block.name).chain([name.text]).map(str::to_owned).collect();
            self.source.visibilities.push((path, if modifier.text == "local" { 1 } else { 2 }));
            header = &header[1..];
        }
        let get_text = |index: usize| header.get(index).map_or("", |token| token.text);
        self.blocks.push(Block { keyword: get_text(0), name: get_text(1) });
        Ok(())
    }

    fn rewrite_statement(&mut self, statement: &[Token<'a>]) -> Result<(), String> {
        let [first, second, ..] = statement else { return Ok(()) };
        match (self.blocks.last().map(|block| block.keyword), first.text) {
            (None, "import") => {
                if second.text == "option" {
                    self.replace(second.get_range(), "");
                }
                self.source.adds_import &=
                    !statement.iter().any(|token| token.text.trim_matches(['"', '\'']) == DESCRIPTOR_FILE);
            }
            (Some("message" | "enum"), "reserved") if second.is_identifier() => {
                for name in statement[1..].iter().filter(|token| token.is_identifier()) {
                    self.replace(name.get_range(), &format!("\"{}\"", name.text));
                }
            }
            (Some("message" | "extend"), "optional" | "required") => {
                let message = format!("editions have no label `{}`; use `features.field_presence`", first.text);
                return Err(format_error(self.text, *first, &message));
            }
            (_, "option" | "reserved" | "extensions" | "repeated") => {}
            (Some("message" | "extend"), _) if second.text != "<" => {
                self.replace(first.offset..first.offset, "optional ")
            }
            _ => {}
        }
        Ok(())
    }
}

fn format_error(text: &str, token: Token<'_>, message: &str) -> String {
    format!("{}: {message}", text[..token.offset].matches('\n').count() + 1)
}

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    offset: usize,
}

impl Token<'_> {
    fn get_range(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }

    fn is_identifier(&self) -> bool {
        self.text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
    }
}

/// The dotted names, numbers, strings and symbols of `.proto` text. protox reports the lexical errors.
struct Tokens<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let mut rest = self.text[self.offset..].trim_start();
        while let Some((_, end)) = [("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| rest.starts_with(start)) {
            rest = rest[2..].split_once(end)?.1.trim_start();
        }
        let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_' || character == '.';
        let length = match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                let mut is_escaped = false;
                let is_end = |character: char| {
                    let is_end = character == quote && !is_escaped;
                    is_escaped = character == '\\' && !is_escaped;
                    is_end
                };
                rest[1..].find(is_end)? + 2
            }
            first if is_word(first) => rest.find(|next| !is_word(next)).unwrap_or(rest.len()),
            first => first.len_utf8(),
        };
        let offset = self.text.len() - rest.len();
        self.offset = offset + length;
        Some(Token { text: &rest[..length], offset })
    }
}
