//! Decodes the messages of one JSON schema into one output schema.

use colstream_schema::{
    Column, JsonSchema, Scalar, Table,
    definition::{Definition, Type},
};

use super::{
    BYTE_ORDER_MARK, DelimitedLines, Dialect, InferredSchema, SchemaEvolution,
    inferred::Classifier,
    node::{Kind, Node},
    read::Parser,
    scan,
    unknown::UnknownSpans,
};
use crate::{
    CodecError, Result, UnknownFields,
    column::Builder,
    decode::{Body, Tile},
    unknown::UnknownColumn,
};

pub(crate) struct Program {
    root: Node,
    dialect: Dialect,
    scratch: Vec<u8>,
    spans: UnknownSpans,
    classifier: Option<Classifier>,
    /// Whether the schema has binary values, whose strings differ between base64 and Avro's JSON encoding.
    has_bytes: bool,
}

fn has_bytes(definition: &Definition) -> bool {
    let is_bytes =
        |scalar: &Scalar| matches!(scalar, Scalar::Binary | Scalar::Fixed(_) | Scalar::Interval) || scalar.is_decimal();
    definition.types().iter().any(|ty| matches!(ty, Type::Leaf(leaf) if is_bytes(&leaf.scalar)))
}

impl Program {
    pub(crate) fn new(
        schema: &JsonSchema,
        table: &Table,
        column: &Column,
        dialect: Dialect,
        inferred: Option<&InferredSchema>,
    ) -> Result<Self> {
        let dialect = Dialect { may_be_python: schema.is_pulsar_definition(), ..dialect };
        let mut root = Node::new(&table.resolve(schema.definition(), column)?, column, schema.definition(), dialect);
        if let Kind::Record(record) = &mut root.kind {
            record.is_root = true;
        }
        if let Some(inferred) = inferred {
            inferred.restrict(&mut root);
        }
        Ok(Self {
            root,
            dialect,
            scratch: Vec::new(),
            spans: UnknownSpans::default(),
            classifier: inferred.cloned().map(Classifier::new),
            has_bytes: (dialect.may_be_python || dialect.is_rows)
                && dialect.bytes.is_none()
                && has_bytes(schema.definition()),
        })
    }

    /// Returns the dialect for the first attempt. With schema evolution, a new key must fail instead of being stored as
    /// unknown.
    fn get_strict_dialect(&self) -> Dialect {
        match &self.classifier {
            Some(classifier) if classifier.schema.evolution == SchemaEvolution::Evolving => {
                Dialect { unknown_fields: UnknownFields::Fail, ..self.dialect }
            }
            _ => self.dialect,
        }
    }

    /// Appends one row. On failure the caller must truncate `builder` and `unknown`.
    pub(crate) fn decode(&mut self, message: &[u8], builder: &mut Builder, unknown: &mut UnknownColumn) -> Result<()> {
        scan::check_utf8(message)?;
        let row_count = builder.len();
        let mut result = self.parse(message, self.get_strict_dialect(), builder);
        // Only a union wrapper identifies Avro's JSON encoding, and it may follow the binary value.
        if self.has_bytes && (result.is_err() || !self.spans.wrappers.is_empty()) {
            let had_wrappers = !self.spans.wrappers.is_empty();
            builder.truncate(row_count);
            let second_result = self.parse(message, Dialect { has_latin1_bytes: true, ..self.dialect }, builder);
            if had_wrappers || !self.spans.wrappers.is_empty() {
                result = second_result;
            }
        }
        match result {
            Ok(()) => self.collect_unknown(message, unknown),
            Err(error) if error.is_malformed_message() && self.classifier.is_some() => {
                builder.truncate(row_count);
                self.decode_mismatched(message, error, builder, unknown)
            }
            Err(error) => Err(error),
        }
    }

    fn parse(&mut self, message: &[u8], dialect: Dialect, builder: &mut Builder) -> Result<()> {
        let mut parser = Parser::new(message, dialect, &mut self.scratch, &mut self.spans);
        scan::expect_end(message, parser.read_message(&mut self.root, find_start(message), builder)?)
    }

    fn collect_unknown(&mut self, message: &[u8], unknown: &mut UnknownColumn) -> Result<()> {
        self.spans.collect(message, find_start(message)..message.len(), unknown)
    }

    /// Decodes a message that does not match the inferred schema. `cause` is the parser's error.
    #[cold]
    fn decode_mismatched(
        &mut self,
        message: &[u8],
        cause: CodecError,
        builder: &mut Builder,
        unknown: &mut UnknownColumn,
    ) -> Result<()> {
        let Some(classifier) = &mut self.classifier else { return Err(cause) };
        let root_start = scan::skip_whitespace(message, find_start(message));
        scan::validate(message, root_start)?;
        if self.dialect.is_rows {
            return Err(cause);
        }
        let conflicts = classifier.find_conflicts(message, cause)?;
        if self.dialect.unknown_fields != UnknownFields::Keep {
            return self.parse(message, self.dialect, builder).map_err(|error| {
                error.with_hint("the value conflicts with the inferred column type; read the column `__unknown` with `unknownFields=keep` to preserve it")
            });
        }
        let rewritten = classifier.remove_conflicts(message, &conflicts, root_start);
        let conflict_count = conflicts.len() as u64;
        self.spans.clear();
        self.spans.values = conflicts;
        self.collect_unknown(message, unknown)?;
        self.parse(&rewritten, self.dialect, builder)?;
        self.collect_unknown(&rewritten, unknown)?;
        unknown.conflict_count += conflict_count;
        Ok(())
    }

    /// Decodes a tile, in which wide loads may extend into the next message, up to its first irregular message, and
    /// returns the number of rows. The caller must validate the UTF-8 in `builder`.
    pub(crate) fn decode_tile(&mut self, tile: &Tile<'_>, builder: &mut Builder, unknown: &mut UnknownColumn) -> usize {
        let first_row = builder.len();
        loop {
            let has_prefilled = self.root.prefill_unseen(tile.bodies.len(), builder);
            let count = self.decode_regular_prefix(tile, builder, unknown);
            let is_valid = !has_prefilled || self.root.finish_unseen();
            let row_count = first_row + if is_valid { count } else { 0 };
            if has_prefilled || count < tile.bodies.len() {
                builder.truncate(row_count);
                unknown.truncate(row_count);
            }
            if is_valid {
                return count;
            }
        }
    }

    fn decode_regular_prefix(&mut self, tile: &Tile<'_>, builder: &mut Builder, unknown: &mut UnknownColumn) -> usize {
        let bytes = tile.data.bytes();
        let dialect = self.get_strict_dialect();
        let mut parser = Parser::new(bytes, dialect, &mut self.scratch, &mut self.spans);
        let mut decode = |body: &Body| {
            let end = parser.read_message(&mut self.root, body.start as usize, builder).ok()?;
            if end != body.end as usize && scan::skip_whitespace(&bytes[..body.end as usize], end) != body.end as usize
            {
                return None;
            }
            if std::mem::take(&mut parser.has_unchecked_text) {
                simdutf8::basic::from_utf8(&bytes[body.range()]).ok()?;
                if self.has_bytes && !parser.unknown.wrappers.is_empty() {
                    return None;
                }
                unknown.row = builder.len() - 1;
                parser.unknown.collect(bytes, body.range(), unknown).ok()?;
                parser.unknown.clear();
            }
            Some(())
        };
        tile.bodies.iter().position(|body| decode(body).is_none()).unwrap_or(tile.bodies.len())
    }

    /// Appends the rows of the leading `lines` that are in plain notation, and advances past them.
    pub(crate) fn decode_lines(&mut self, lines: &mut DelimitedLines<'_>, max_rows: usize, builder: &mut Builder) {
        if let Kind::Record(record) = &mut self.root.kind {
            let mut parser = Parser::new(lines.remaining, self.dialect, &mut self.scratch, &mut self.spans);
            parser.read_lines(record, lines, max_rows, builder);
        }
    }
}

fn find_start(message: &[u8]) -> usize {
    if message.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 }
}
