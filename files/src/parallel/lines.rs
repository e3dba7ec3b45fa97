//! Decodes consecutive lines of delimited text on several threads.

use arrow_array::RecordBatch;
use colstream_codec::{Decoder, DelimitedLines};

use super::{MIN_PART_BYTES, ParallelDecoder};

/// The decoder stops at a cell that is closer than this to the end of the text. No plain line contains a zero byte.
const PADDING: [u8; 32] = [0; 32];
/// Bounds the number of batches that the caller decodes after a part with a line that is not plain.
const MAX_BACKOFF_BATCHES: usize = 64;

impl ParallelDecoder {
    /// Like [`Decoder::decode_lines`], and returns the batches, which begin with the rows that `decoder` had buffered.
    ///
    /// A part begins after a line feed. That is the end of a row if all earlier lines are plain, so the first line that
    /// is not ends the call.
    pub(crate) fn decode_lines(
        &mut self,
        decoder: &mut Decoder,
        lines: &mut DelimitedLines<'_>,
    ) -> colstream_codec::Result<Vec<RecordBatch>> {
        let text = lines.remaining;
        let part_count = self.thread_count.min(text.len() / MIN_PART_BYTES);
        // A batch may take many calls, of which only the first counts toward the backoff.
        let is_backing_off =
            if decoder.has_buffered_rows() { self.sequential_count > 0 } else { self.should_back_off(decoder) };
        if part_count < 2 || is_backing_off {
            return Ok(Vec::new());
        }
        let find_line_start = |end: usize| memchr::memrchr(b'\n', &text[..end]).map_or(0, |index| index + 1);
        let starts: Vec<_> = (0..=part_count).map(|index| find_line_start(text.len() * index / part_count)).collect();
        let parts = starts.windows(2).map(|ends| DelimitedLines {
            remaining: &text[ends[0]..ends[1]],
            line_count: 0,
            ..*lines
        });
        self.add_forks(decoder, part_count);
        let results = super::map(self.forks.iter_mut().zip(parts), |(fork, part)| decode_part(fork, part));
        let mut batches = Vec::from_iter(decoder.flush()?);
        for ((result, fork), end) in results.into_iter().zip(&mut self.forks).zip(&starts[1..]) {
            let part = result?;
            let is_joined = decoder.join(fork);
            if is_joined {
                batches.extend(part.batches);
                lines.remaining = &text[end - part.remaining_len..];
                lines.line_count += part.line_count;
            }
            if !is_joined || part.remaining_len > 0 {
                self.backoff_batches = (4 * self.backoff_batches).clamp(1, MAX_BACKOFF_BATCHES);
                self.sequential_count = self.backoff_batches * decoder.max_batch_rows();
                self.forks.clear();
                return Ok(batches);
            }
        }
        self.backoff_batches = 0;
        Ok(batches)
    }
}

struct DecodedPart {
    batches: Vec<RecordBatch>,
    line_count: u64,
    /// The size of the lines that are not consumed.
    remaining_len: usize,
}

fn decode_part(decoder: &mut Decoder, mut lines: DelimitedLines<'_>) -> colstream_codec::Result<DecodedPart> {
    let mut batches = Vec::new();
    let mut decode_all = |lines: &mut DelimitedLines<'_>| -> colstream_codec::Result<()> {
        decoder.decode_lines(lines);
        while decoder.is_full() {
            batches.extend(decoder.flush()?);
            decoder.decode_lines(lines);
        }
        Ok(())
    };
    decode_all(&mut lines)?;
    let padded = [lines.remaining, &PADDING].concat();
    let mut lines = DelimitedLines { remaining: &padded, ..lines };
    decode_all(&mut lines)?;
    batches.extend(decoder.flush()?);
    Ok(DecodedPart { batches, line_count: lines.line_count, remaining_len: lines.remaining.len() - PADDING.len() })
}
