//! Avro container files.

use std::io::{self, BufRead, BufReader};

use colstream_codec::{ContainerBlock, ContainerHeader, DatumSplitter, Messages};
use colstream_schema::AvroSchema;

use crate::{Input, error::Cause};

/// The maximum size of a decompressed block.
const MAX_BLOCK_BYTES: usize = 256 << 20;

pub(crate) fn is_container(input: &Input) -> bool {
    input.head().starts_with(ContainerHeader::MAGIC)
}

pub(crate) struct Container {
    pub(crate) schema: AvroSchema,
    reader: BufReader<Input>,
    splitter: DatumSplitter,
    header: ContainerHeader,
    sync_marker: [u8; 16],
    block: Box<ContainerBlock>,
    block_count: u64,
}

impl Container {
    pub(crate) fn open(input: Input) -> Result<Self, Cause> {
        let mut reader = BufReader::new(input);
        let header = ContainerHeader::read(&mut reader).map_err(|cause| format!("container header: {cause}"))?;
        let schema = AvroSchema::parse(&header.schema)?;
        Ok(Self {
            splitter: DatumSplitter::new(&schema),
            schema,
            header,
            sync_marker: ContainerHeader::read_sync_marker(&mut reader)?,
            reader,
            block: Box::default(),
            block_count: 0,
        })
    }

    pub(super) fn next_block(&mut self) -> Result<Option<Messages>, Cause> {
        // The input may pause only between blocks.
        let pipe = self.reader.get_ref().pipe.clone();
        pipe.set_pausable(true);
        let is_empty = self.reader.fill_buf()?.is_empty();
        pipe.set_pausable(false);
        if is_empty {
            return Ok(None);
        }
        self.block_count += 1;
        self.read_block().map(Some).map_err(|cause| format!("block {}: {cause}", self.block_count - 1).into())
    }

    fn read_block(&mut self) -> Result<Messages, Cause> {
        match self.block.read(&mut self.reader, &self.header, self.sync_marker, &self.splitter, MAX_BLOCK_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(format!("the block decompresses to more than the limit of {MAX_BLOCK_BYTES} bytes").into());
            }
            result => result?,
        }
        let ends = std::mem::take(&mut self.block.ends);
        let starts = std::iter::once(0).chain(ends.iter().copied()).take(ends.len()).collect();
        Ok(Messages::new(std::mem::take(&mut self.block.data).into(), starts, ends, None)?)
    }
}
