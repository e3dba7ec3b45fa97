//! Names the likely framing in an error. Messages are fetched again for that, since a read may omit their headers.

use colstream_codec::FramingHint;

use super::Sampler;
use crate::{Error, ErrorKind, FetchOptions, KeyOrValue, Partition, RawBatch, Scanner, Split, scan::RangeScan};

/// Returns a batch from the start of `splits`, and its first row that has a value.
fn fetch_first_value(scanner: &Scanner, splits: Vec<Split>) -> Option<(RawBatch, usize)> {
    let options = FetchOptions { max_rows: 16, includes_headers: true, ..FetchOptions::default() };
    let batch = RangeScan::new(scanner, splits, options).ok()?.next_batch().ok()??;
    let row = batch.values.iter().position(|value| value.is_some())?;
    Some((batch, row))
}

/// Adds a hint to the `error` of a malformed message if its headers have the schema id of another framing.
#[cold]
pub(super) fn add_header_hint(error: Error, scanner: &Scanner, splits: &[Split]) -> Error {
    let is_location = |partition: &&Partition| {
        error.topic() == Some(&*partition.topic) && error.partition().is_none_or(|index| index == partition.index)
    };
    if error.kind() == ErrorKind::MalformedMessage
        && scanner.decode_config.deframing.value.is_none()
        // A fetch for each dead letter would be too slow, and it keeps its headers anyway.
        && scanner.config.dead_letter_queue.is_none()
        && let Some(position) = error.position()
        && let Some(partition) = splits.iter().map(|split| &split.partition).find(is_location)
        && let Some((batch, row)) =
            fetch_first_value(scanner, vec![Split::new(partition.clone(), position, position.successor())])
        && let Some(hint) = FramingHint::from_headers(&batch, row)
    {
        return error.with_hint(hint);
    }
    error
}

/// Explains an `error` in finding the schemas of a sample by the framing of its first message, if that is the cause.
#[cold]
pub(super) fn explain_sample_error(error: Error, sampler: &Sampler<'_>) -> Error {
    let has_registry = sampler.side == KeyOrValue::Value && sampler.scanner.decode_config.value.has_registry();
    if error.kind() != ErrorKind::Schema || !has_registry {
        return error;
    }
    let splits = sampler.get_ranges().unwrap_or_default();
    let Some((batch, row)) = fetch_first_value(sampler.scanner, splits.clone()) else { return error };
    if let Some(cause) = batch.values.get_framing_error(row) {
        let partition = &splits[batch.split_indexes[row] as usize].partition;
        return Error::from(cause.clone()).at_message(partition, batch.positions[row]);
    }
    let hint = FramingHint::from_headers(&batch, row).or_else(|| FramingHint::from_message(batch.values.payload(row)?));
    match hint.filter(|hint| hint.name != "confluent" && sampler.scanner.decode_config.deframing.value.is_none()) {
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}
