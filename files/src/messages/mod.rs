//! Reads and writes files of messages, in blocks.

pub(crate) mod container;
mod deframed;
mod framed;
mod lines;
mod writer;

use colstream_codec::{DelimitedLines, Messages, SchemaId};
use colstream_schema::{AvroSchema, Format, WireSchema};
use container::Container;
use deframed::Deframed;
use framed::Framed;
use lines::Lines;
pub use writer::MessageWriter;

use crate::{Input, Result, Schemas, error::InFile, pipe::Pipe, rows::CsvReader};

/// The target size of a block: small enough to still be in the CPU cache when it is decoded.
pub(crate) const BLOCK_BYTES: usize = 256 << 10;

/// Reads a message file, JSON lines or an Avro container as blocks of messages.
pub struct MessageReader {
    name: String,
    format_reader: FormatReader,
    deframed: Option<Box<Deframed>>,
    pipe: Pipe,
    has_read_message: bool,
    is_at_end: bool,
    /// The block that [`Self::peek_message`] read ahead.
    peeked: Option<Result<Option<Messages>>>,
}

enum FormatReader {
    Framed(Framed),
    Lines(Lines),
    Container(Container),
    Csv(Box<CsvReader>),
}

impl MessageReader {
    /// Detects the file format from the first bytes and the file name.
    /// The file is read as lines only if `message_format` is JSON.
    pub fn open(input: Input, message_format: Option<Format>) -> Result<Self> {
        let name = input.name().to_owned();
        let pipe = input.pipe.clone();
        // Text read as a length prefix would exceed 150 MB. A prefix of -1 is a tombstone.
        let is_text =
            input.head().first().is_some_and(|&first| first >= b'\t') && !input.head().starts_with(&[0xff; 4]);
        let format_reader = if container::is_container(&input) {
            FormatReader::Container(Container::open(input).in_file(&name)?)
        } else if message_format == Some(Format::Json) && (input.is_json_lines() || is_text) {
            FormatReader::Lines(Lines::new(input))
        } else {
            FormatReader::Framed(Framed::new(input))
        };
        Ok(Self::from_format_reader(name, format_reader, pipe))
    }

    /// Like [`Self::open`], and removes the outer framing of `schemas` from each message.
    pub(crate) fn open_deframed(input: Input, message_format: Option<Format>, schemas: &Schemas) -> Result<Self> {
        let Some(options) = schemas.deframing.clone() else { return Self::open(input, message_format) };
        // Such messages are binary, so a file cannot have them as lines.
        let (name, pipe) = (input.name().to_owned(), input.pipe.clone());
        if container::is_container(&input) {
            return Err("the file is an Avro container, whose values have no framing; remove `framing`").in_file(&name);
        }
        let mut reader = Self::from_format_reader(name, FormatReader::Framed(Framed::new(input)), pipe);
        reader.deframed = Some(Deframed::new(options, schemas.writers.clone()).into());
        Ok(reader)
    }

    /// Returns the schemas of the containers among the messages that have been read.
    pub(crate) fn embedded_schemas(&self) -> &[(SchemaId, WireSchema)] {
        self.deframed.as_ref().map_or(&[], |deframed| deframed.deframer.embedded_schemas())
    }

    fn from_format_reader(name: String, format_reader: FormatReader, pipe: Pipe) -> Self {
        Self { name, format_reader, deframed: None, pipe, has_read_message: false, is_at_end: false, peeked: None }
    }

    /// Returns the schema in the file header, if the file is an Avro container.
    pub fn schema(&self) -> Option<&AvroSchema> {
        if let FormatReader::Container(container) = &self.format_reader { Some(&container.schema) } else { None }
    }

    /// Returns the next block, or `None` at the end of the file. A live input also returns `None` while it is paused.
    pub fn next_block(&mut self) -> Result<Option<Messages>> {
        if let Some(block) = self.peeked.take() {
            return block;
        }
        loop {
            let block = self.read_block()?;
            self.has_read_message |= block.as_ref().is_some_and(|messages| !messages.is_empty());
            self.is_at_end = block.is_none();
            // A pause before the first message would leave the decoder with no sample.
            if block.is_some() || self.has_read_message || !self.pipe.resume() {
                return Ok(block);
            }
        }
    }

    /// Returns the next message without consuming it.
    pub(crate) fn peek_message(&mut self) -> Option<&[u8]> {
        let mut block = self.next_block();
        while matches!(&block, Ok(Some(messages)) if messages.is_empty()) {
            block = self.next_block();
        }
        self.peeked.insert(block).as_ref().ok()?.as_ref()?.iter().next()?
    }

    fn read_block(&mut self) -> Result<Option<Messages>> {
        match &mut self.format_reader {
            FormatReader::Framed(framed) if let Some(deframed) = &mut self.deframed => {
                deframed.next_block(|| framed.next_block())
            }
            FormatReader::Framed(framed) => framed.next_block(),
            FormatReader::Lines(lines) => lines.next_block(),
            FormatReader::Container(container) => container.next_block(),
            FormatReader::Csv(csv) => csv.next_block(),
        }
        .in_file(&self.name)
    }

    /// Returns the 1-based line number of each message of the last block. It is empty for a binary file.
    pub(crate) fn lines(&self) -> &[u64] {
        match &self.format_reader {
            FormatReader::Lines(lines) => &lines.line_numbers,
            FormatReader::Csv(csv) => &csv.lines,
            _ => &[],
        }
    }

    /// Creates a reader whose messages are the rows of a CSV file, as JSON objects.
    pub(crate) fn from_csv(name: String, csv: CsvReader) -> Self {
        let pipe = csv.pipe().clone();
        Self::from_format_reader(name, FormatReader::Csv(csv.into()), pipe)
    }

    /// Returns true if the last read found the end of the input, or a pause.
    pub(crate) fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Returns true if most rows bypass the blocks, through [`Self::decode_plain_lines`], so that none should be read ahead.
    pub(crate) fn has_plain_lines(&self) -> bool {
        matches!(self.format_reader, FormatReader::Csv(_))
    }

    /// Passes the next lines of a CSV file to `decode`, which consumes those that are in plain notation.
    pub(crate) fn decode_plain_lines(&mut self, decode: impl FnOnce(&mut DelimitedLines<'_>)) -> Result<()> {
        match &mut self.format_reader {
            FormatReader::Csv(csv) if self.peeked.is_none() => csv.decode_plain_lines(decode).in_file(&self.name),
            _ => Ok(()),
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.pipe.is_live()
    }

    /// Returns true if the input is suspended, so that more blocks may follow.
    pub(crate) fn is_paused(&self) -> bool {
        self.pipe.is_suspended()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

/// Reads until `buffer` has `len` bytes, and returns false if the input ends first.
/// Memory grows with the bytes actually read, so `len` may be untrusted.
pub(crate) fn fill_buffer(reader: &mut impl std::io::Read, buffer: &mut Vec<u8>, len: usize) -> std::io::Result<bool> {
    let missing_len = len.saturating_sub(buffer.len());
    buffer.reserve(missing_len.min(4 * BLOCK_BYTES));
    std::io::Read::read_to_end(&mut std::io::Read::take(reader, missing_len as u64), buffer)?;
    Ok(buffer.len() >= len)
}

impl std::fmt::Debug for MessageReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MessageReader").field("name", &self.name).finish_non_exhaustive()
    }
}
