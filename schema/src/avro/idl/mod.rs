//! Parses Avro IDL, in its protocol syntax and its schema syntax, into schema JSON.

mod lexer;

use lexer::{Lexer, Token, TokenKind};

use super::parse::{get_namespace, qualify};
use crate::{Result, SchemaError, json::Json, limits::check_nesting};

/// The declarations of one file. Its types refer to each other by name.
#[derive(Default)]
pub(super) struct IdlFile {
    /// The type in the `schema` statement.
    pub(super) main_type: Option<Json>,
    pub(super) namespace: String,
    pub(super) types: Vec<Json>,
    pub(super) imports: Vec<Import>,
}

pub(super) struct Import {
    pub(super) path: String,
    pub(super) is_idl: bool,
}

/// Distinguishes IDL from JSON, YAML and `.proto` text by its first tokens.
pub(crate) fn is_idl(text: &str) -> bool {
    let mut lexer = Lexer::new(text);
    let tokens: Vec<_> = (0..5).map_while(|_| lexer.read_token().ok()).map(|token| token.text).collect();
    matches!(
        tokens[..],
        ["@" | "fixed", _, "(", ..]
            | ["protocol" | "record" | "error", _, "{", ..]
            | ["namespace", _, ";", ..]
            | ["schema", _, ";" | "<" | "?", ..]
            | ["schema", "union", "{", ..]
            | ["import", "idl" | "schema" | "protocol", ..]
            | ["enum", _, "{", _, "," | "}"]
    )
}

pub(super) fn parse(text: &str) -> Result<IdlFile> {
    let mut lexer = Lexer::new(text);
    let mut parser = Parser { token: lexer.read_token()?, lexer, file: IdlFile::default() };
    if parser.accept("namespace")? {
        parser.file.namespace = parser.parse_identifier()?;
        parser.expect(";")?;
    }
    while parser.token.kind != TokenKind::End {
        parser.parse_declaration(Container::File)?;
    }
    Ok(parser.file)
}

type Members = Vec<(String, Json)>;

#[derive(Clone, Copy, PartialEq)]
enum Container {
    File,
    Protocol,
}

/// The attributes that the syntax sets, which an annotation must not replace.
const RESERVED_ATTRIBUTES: [&str; 8] = ["type", "name", "fields", "symbols", "size", "items", "values", "default"];

const LOGICAL_TYPES: [(&str, &str, &str); 5] = [
    ("date", "int", "date"),
    ("time_ms", "int", "time-millis"),
    ("timestamp_ms", "long", "timestamp-millis"),
    ("local_timestamp_ms", "long", "local-timestamp-millis"),
    ("uuid", "string", "uuid"),
];

/// A type, and whether it has the suffix `?`. The position of null then depends on the field's default.
struct ParsedType {
    json: Json,
    is_optional: bool,
}

impl ParsedType {
    fn to_json(&self, default: Option<&Json>) -> Json {
        match (self.is_optional, default) {
            (false, _) => self.json.clone(),
            (true, None | Some(Json::Null)) => Json::Array(vec!["null".into(), self.json.clone()]),
            (true, Some(_)) => Json::Array(vec![self.json.clone(), "null".into()]),
        }
    }
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    file: IdlFile,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>> {
        Ok(std::mem::replace(&mut self.token, self.lexer.read_token()?))
    }

    fn accept(&mut self, text: &str) -> Result<bool> {
        let is_match = self.token.text == text;
        if is_match {
            self.advance()?;
        }
        Ok(is_match)
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text)? { Ok(()) } else { Err(self.create_error(&format!("`{text}`"))) }
    }

    fn create_error(&self, expected: &str) -> SchemaError {
        let found = match self.token.kind {
            TokenKind::End => "the end of the file".to_owned(),
            _ => format!("`{:.40}`", self.token.text),
        };
        self.lexer.create_error(self.token.offset, format_args!("expected {expected}, found {found}"))
    }

    /// Converts the current token with `convert`, and advances.
    fn parse_token<T>(&mut self, expected: &str, convert: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let value = convert(self.token.text).ok_or_else(|| self.create_error(expected))?;
        self.advance()?;
        Ok(value)
    }

    fn parse_identifier(&mut self) -> Result<String> {
        let is_valid = |name: &String| name.starts_with(|first: char| first.is_alphabetic() || first == '_');
        self.parse_token("a name", |text| Some(text.replace('`', "")).filter(is_valid))
    }

    fn parse_size(&mut self) -> Result<Json> {
        self.parse_token("an integer", |text| lexer::parse_integer(text).map(Json::number))
    }

    /// Parses items that are separated by commas, and the symbol `end`.
    fn parse_list<T>(&mut self, end: &str, mut parse_item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(end)? {
            if !items.is_empty() && !self.accept(",")? {
                return Err(self.create_error(&format!("`,` or `{end}`")));
            }
            items.push(parse_item(self)?);
        }
        Ok(items)
    }

    fn parse_declaration(&mut self, container: Container) -> Result<()> {
        let doc = self.token.doc;
        let mut annotations = self.parse_annotations()?;
        let doc = doc.or(self.token.doc);
        match (self.token.text, container) {
            ("record" | "error" | "enum" | "fixed", _) => {
                let declaration = self.parse_named_type(doc, annotations)?;
                self.file.types.push(declaration);
            }
            ("import", _) => {
                self.advance()?;
                let is_idl = self.parse_token("`idl`, `protocol` or `schema`", |kind| {
                    matches!(kind, "idl" | "protocol" | "schema").then_some(kind == "idl")
                })?;
                let path = self.parse_token("a string", lexer::parse_string)?;
                self.file.imports.push(Import { path, is_idl });
                self.expect(";")?;
            }
            ("schema", Container::File) if self.file.main_type.is_none() => {
                self.advance()?;
                self.file.main_type = Some(self.parse_type(0)?.to_json(None));
                self.expect(";")?;
            }
            ("protocol", Container::File) => {
                self.advance()?;
                get_namespace(&self.parse_full_name(&mut annotations)?).clone_into(&mut self.file.namespace);
                self.expect("{")?;
                while !self.accept("}")? {
                    self.parse_declaration(Container::Protocol)?;
                }
            }
            (_, Container::Protocol) => self.skip_rpc_message()?,
            (_, Container::File) => return Err(self.create_error("`protocol`, `import`, `record`, `enum` or `fixed`")),
        }
        Ok(())
    }

    /// Parses a name, and qualifies it with the annotation `@namespace`, which it removes.
    fn parse_full_name(&mut self, annotations: &mut Members) -> Result<String> {
        let namespace = annotations.extract_if(.., |(key, _)| key == "namespace").last().map(|(_, value)| value);
        let name = self.parse_identifier()?;
        Ok(qualify(&name, namespace.as_ref().and_then(Json::as_str).unwrap_or(&self.file.namespace)))
    }

    fn skip_rpc_message(&mut self) -> Result<()> {
        self.parse_type(0)?;
        self.parse_identifier()?;
        self.expect("(")?;
        self.parse_list(")", |parser| {
            let ty = parser.parse_type(0)?;
            parser.parse_field(&ty, None)
        })?;
        if self.accept("throws")? {
            return self.parse_list(";", Self::parse_identifier).map(drop);
        }
        self.accept("oneway")?;
        self.expect(";")
    }

    fn parse_named_type(&mut self, doc: Option<&str>, mut annotations: Members) -> Result<Json> {
        let kind = self.advance()?.text;
        let name = self.parse_full_name(&mut annotations)?;
        let mut members =
            vec![("type", kind.into()), ("name", name.as_str().into()), ("namespace", get_namespace(&name).into())];
        members.extend(doc.map(|doc| ("doc", Json::Text(lexer::format_doc(doc)))));
        if kind == "fixed" {
            self.expect("(")?;
            members.push(("size", self.parse_size()?));
            self.expect(")")?;
            self.expect(";")?;
        } else if kind == "enum" {
            self.expect("{")?;
            let symbols = self.parse_list("}", |parser| {
                parser.parse_annotations()?;
                parser.parse_identifier().map(Json::Text)
            })?;
            members.push(("symbols", Json::Array(symbols)));
            if self.accept("=")? {
                members.push(("default", Json::Text(self.parse_identifier()?)));
                self.expect(";")?;
            }
        } else {
            self.expect("{")?;
            let mut fields = Vec::new();
            while !self.accept("}")? {
                let doc = self.token.doc;
                let ty = self.parse_type(0)?;
                fields.push(self.parse_field(&ty, doc)?);
                while self.accept(",")? {
                    fields.push(self.parse_field(&ty, doc)?);
                }
                self.expect(";")?;
            }
            members.push(("fields", Json::Array(fields)));
        }
        Ok(annotate(Json::object(members), annotations))
    }

    fn parse_field(&mut self, ty: &ParsedType, type_doc: Option<&str>) -> Result<Json> {
        let doc = self.token.doc.or(type_doc);
        let mut annotations = self.parse_annotations()?;
        for (key, value) in &mut annotations {
            if let ("order", Json::Text(order)) = (key.as_str(), value) {
                order.make_ascii_lowercase();
            }
        }
        let name = self.parse_identifier()?;
        let default = if self.accept("=")? { Some(self.parse_value(0)?) } else { None };
        let mut members = vec![("name", Json::Text(name)), ("type", ty.to_json(default.as_ref()))];
        members.extend(doc.map(|doc| ("doc", Json::Text(lexer::format_doc(doc)))));
        members.extend(default.map(|default| ("default", default)));
        Ok(annotate(Json::object(members), annotations))
    }

    fn parse_type(&mut self, depth: usize) -> Result<ParsedType> {
        check_nesting(depth)?;
        let annotations = self.parse_annotations()?;
        let keyword = self.token.text;
        let name = self.parse_identifier().map_err(|_| self.create_error("a type"))?;
        let json = if matches!(keyword, "array" | "map") && self.accept("<")? {
            let element = self.parse_type(depth + 1)?.to_json(None);
            self.expect(">")?;
            Json::object([("type", keyword.into()), (if keyword == "array" { "items" } else { "values" }, element)])
        } else if keyword == "union" && self.accept("{")? {
            Json::Array(self.parse_list("}", |parser| Ok(parser.parse_type(depth + 1)?.to_json(None)))?)
        } else if keyword == "decimal" && self.accept("(")? {
            let precision = self.parse_size()?;
            let scale = if self.accept(",")? { self.parse_size()? } else { Json::number(0) };
            self.expect(")")?;
            Json::object([
                ("type", "bytes".into()),
                ("logicalType", "decimal".into()),
                ("precision", precision),
                ("scale", scale),
            ])
        } else if let Some(&(_, base, logical)) = LOGICAL_TYPES.iter().find(|(other, ..)| *other == keyword) {
            Json::object([("type", base.into()), ("logicalType", logical.into())])
        } else {
            Json::Text(name)
        };
        Ok(ParsedType { json: annotate(json, annotations), is_optional: self.accept("?")? })
    }

    fn parse_annotations(&mut self) -> Result<Members> {
        let mut annotations = Members::new();
        while self.accept("@")? {
            let name = self.parse_identifier()?;
            self.expect("(")?;
            annotations.push((name, self.parse_value(0)?));
            self.expect(")")?;
        }
        Ok(annotations)
    }

    fn parse_value(&mut self, depth: usize) -> Result<Json> {
        check_nesting(depth)?;
        if self.accept("[")? {
            return self.parse_list("]", |parser| parser.parse_value(depth + 1)).map(Json::Array);
        }
        if self.accept("{")? {
            let parse_member = |parser: &mut Self| {
                let key = parser.parse_token("a string", lexer::parse_string)?;
                parser.expect(":")?;
                Ok((key, parser.parse_value(depth + 1)?))
            };
            return self.parse_list("}", parse_member).map(Json::Object);
        }
        self.parse_token("a JSON value", parse_literal)
    }
}

fn parse_literal(text: &str) -> Option<Json> {
    Some(match text {
        "null" => Json::Null,
        "true" | "false" => Json::Bool(text == "true"),
        _ if text.starts_with('"') => Json::Text(lexer::parse_string(text)?),
        _ if let Some(integer) = lexer::parse_integer(text) => Json::number(integer),
        _ => match lexer::parse_float(text)? {
            value if value.is_finite() => Json::Number(format!("{value:?}")),
            value => Json::Text(value.to_string().replace("inf", "Infinity")),
        },
    })
}

/// Adds the annotations to a type or a field. A union cannot have attributes.
fn annotate(json: Json, mut annotations: Members) -> Json {
    let mut members = match json {
        Json::Text(_) if !annotations.is_empty() => vec![("type".to_owned(), json)],
        Json::Object(members) => members,
        _ => return json,
    };
    annotations.retain(|(key, _)| {
        !RESERVED_ATTRIBUTES.contains(&key.as_str()) || members.iter().all(|(other, _)| other != key)
    });
    members.retain(|(key, _)| annotations.iter().all(|(other, _)| other != key));
    members.extend(annotations);
    Json::Object(members)
}
