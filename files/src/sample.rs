//! Samples the messages of a file, for framing detection and type inference.

use std::collections::VecDeque;

use colstream_codec::{DecoderBuilder, Messages};
use colstream_schema::Format;

use crate::{Input, MessageReader, Result, Schemas, messages::BLOCK_BYTES};

/// The number of blocks used to detect the framing.
const HEAD_BLOCKS: usize = 16;
/// A pipe cannot be read twice, so types are inferred from this many buffered blocks.
const PIPE_BLOCKS: usize = (256 << 20) / BLOCK_BYTES;
/// A smaller limit for a live pipe, whose rows must be emitted within a second even if it never pauses.
const LIVE_PIPE_BLOCKS: usize = (32 << 20) / BLOCK_BYTES;

#[derive(Clone, Copy)]
pub(crate) enum SampleSize {
    /// Only the first blocks.
    Head,
    /// As much as the memory limit allows, for type inference from an input that cannot be read twice.
    BufferedPipe,
}

pub(crate) struct Sample {
    pub(crate) reader: MessageReader,
    /// Only the last can be an error.
    pub(crate) blocks: VecDeque<Block>,
    /// Whether the sample reached the end of the input, or a pause.
    pub(crate) is_complete: bool,
}

/// Messages, with the line number of each if the file is line-oriented.
pub(crate) type Block = Result<(Messages, Vec<u64>)>;

/// Includes the memory for the ranges, which bounds a run of empty messages.
pub(crate) fn measure_block(block: &Block) -> usize {
    block.as_ref().map_or(0, |(messages, _)| messages.estimate_bytes() + 8 * messages.len())
}

/// Reads blocks until they have `min_bytes`, the input ends, or one is an error.
pub(crate) fn read_blocks(reader: &mut MessageReader, min_bytes: usize) -> Vec<Block> {
    let (mut blocks, mut size) = (Vec::new(), 0);
    while size < min_bytes
        && blocks.last().is_none_or(Result::is_ok)
        && let Some(block) = read_block(reader)
    {
        size += measure_block(&block);
        blocks.push(block);
    }
    blocks
}

pub(crate) fn read_block(reader: &mut MessageReader) -> Option<Block> {
    let block = reader.next_block().transpose()?;
    Some(block.map(|messages| (messages, reader.lines().to_vec())))
}

impl Sample {
    pub(crate) fn read(mut reader: MessageReader, size: SampleSize) -> Self {
        let max_blocks = match size {
            SampleSize::Head if reader.has_plain_lines() => 1,
            SampleSize::Head => HEAD_BLOCKS,
            SampleSize::BufferedPipe if reader.is_live() => LIVE_PIPE_BLOCKS,
            SampleSize::BufferedPipe => PIPE_BLOCKS,
        };
        let mut blocks = VecDeque::new();
        while blocks.len() < max_blocks && !matches!(blocks.back(), Some(Err(_))) {
            let Some(block) = read_block(&mut reader) else { break };
            blocks.push_back(block);
        }
        Self { reader, is_complete: blocks.len() < max_blocks, blocks }
    }

    pub(crate) fn get_blocks(&self) -> Vec<Messages> {
        self.blocks.iter().flatten().map(|(messages, _)| messages.clone()).collect()
    }

    /// Adds the sample to `builder`. If `builder` has no schema, adds all of `reopened_input`, the same file, instead.
    pub(crate) fn add_to_builder(
        &self,
        mut builder: DecoderBuilder,
        reopened_input: Option<Result<Input>>,
        schemas: &Schemas,
    ) -> Result<DecoderBuilder> {
        let Some(reopened_input) = reopened_input.filter(|_| builder.needs_sample() && !self.is_complete) else {
            return Ok(self.get_blocks().iter().fold(builder, DecoderBuilder::with_sample));
        };
        let mut reader = MessageReader::open_deframed(reopened_input?, Some(Format::Json), schemas)?;
        // A read error is ignored here. Decoding reports it after the rows that precede it.
        while let Ok(Some(messages)) = reader.next_block() {
            builder = builder.with_sample(&messages);
        }
        Ok(builder)
    }
}
