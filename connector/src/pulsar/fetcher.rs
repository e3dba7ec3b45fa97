//! Appends the messages of the client's entries to raw batches.

use std::sync::Arc;

use colstream_engine::{Error, ErrorKind, Fetcher, Loss, RawBatchBuilder, Result, Split, Stop};
use colstream_pulsar::{
    DeliveredEntry, LossKind, RangeReader, ReadEvent, ReadRange, ReadSession,
    wire::{MessageId, Properties},
};

use super::{convert_error, from_client_position, to_cancellation, to_client_position, to_position, to_topic_name};

pub(super) struct PulsarFetcher {
    reader: RangeReader,
    /// The entry in which the previous batch became full.
    partial_entry: Option<DeliveredEntry>,
}

impl PulsarFetcher {
    pub(super) fn new(session: Arc<ReadSession>, splits: &[Split]) -> Self {
        let to_range = |split: &Split| {
            let positions = to_client_position(split.start)..to_client_position(split.end);
            let mut range = ReadRange::new(to_topic_name(&split.partition), positions);
            range.is_from_earliest = split.is_from_earliest;
            let split = split.clone();
            range.with_time_filter(move |time| split.includes_timestamp(time))
        };
        Self { reader: RangeReader::new(session, splits.iter().map(to_range).collect()), partial_entry: None }
    }
}

impl Fetcher for PulsarFetcher {
    fn fill(&mut self, builder: &mut RawBatchBuilder, stop: &Stop) -> Result<Option<Loss>> {
        let cancellation = to_cancellation(stop);
        if self.partial_entry.is_none() {
            self.reader.poll(&cancellation).map_err(convert_error)?;
        }
        while !builder.is_full() {
            let event = match self.partial_entry.take() {
                Some(entry) => Some(ReadEvent::Entry(entry)),
                None => self.reader.next_event(&cancellation).map_err(convert_error)?,
            };
            match event {
                None => break,
                Some(ReadEvent::Entry(mut entry)) => {
                    builder.record_activity();
                    if append_messages(&mut entry, builder)? {
                        builder.advance_split(entry.range_index, to_position(entry.id, i32::MAX));
                    } else {
                        self.partial_entry = Some(entry);
                    }
                }
                Some(ReadEvent::Progress { range_index, position }) => {
                    builder.record_activity();
                    builder.advance_split(range_index, from_client_position(position));
                }
                Some(ReadEvent::DataLoss(loss)) => {
                    let reason = match loss.kind {
                        LossKind::Trimmed => None,
                        LossKind::PartitionDeleted => Some("was deleted before all its messages were read"),
                        LossKind::FirstChunksDeleted => Some("no longer has the first chunks of an unread message"),
                    };
                    return Ok(Some(Loss {
                        split: loss.range_index,
                        resume: from_client_position(loss.resume_position),
                        reason: reason.map(str::to_owned),
                    }));
                }
            }
        }
        Ok(None)
    }

    fn last_error(&self) -> Option<String> {
        self.reader.last_error().map(ToString::to_string)
    }
}

/// Appends the messages of `entry` until `builder` is full. Returns true if none remains.
fn append_messages(entry: &mut DeliveredEntry, builder: &mut RawBatchBuilder) -> Result<bool> {
    let DeliveredEntry { range_index: split, id: entry_id, first_chunk, .. } = *entry;
    let publish_time = entry.messages.entry().publish_time();
    let schema_version = entry.messages.entry().schema_version().unwrap_or(-1);
    let batch_size = entry.messages.entry().batch_size();
    let options = builder.options();
    let mut id = MessageId::from_entry(entry_id, builder.splits()[split].partition.index);
    id.batch_size = batch_size.unwrap_or(0);
    id.first_chunk = first_chunk;
    let mut id_prefix = Vec::new();
    id.write_prefix(&mut id_prefix);
    let mut key_buffer = Vec::new();
    let mut property_error = None;
    let result = entry.messages.take_while(|index, message| {
        let key = match message.key {
            Some(key) => Some(key.decode(&mut key_buffer)?),
            None => None,
        };
        let position = to_position(entry_id, index);
        if builder.start_row(split, position, publish_time, message.event_time.cast_signed()) {
            if options.includes_headers
                && !message.properties.is_empty()
                && let Err(error) = append_properties(message.properties, builder)
            {
                builder.discard_row();
                property_error = Some(error.at_message(&builder.splits()[split].partition, position));
                return Ok(false);
            }
            builder.schema_versions.push(schema_version);
            builder.keys.push(key);
            builder.values.push(message.value);
            if options.includes_message_ids {
                id.batch_index = batch_size.map_or(-1, |_| index);
                builder.message_ids.buffer_mut().extend_from_slice(&id_prefix);
                id.write_suffix(builder.message_ids.buffer_mut());
                builder.message_ids.finish_value();
            }
        }
        Ok::<_, colstream_pulsar::Error>(!builder.is_full())
    });
    if let Some(error) = property_error {
        return Err(error);
    }
    result
        .map_err(|error| convert_error(error.with_entry(&to_topic_name(&builder.splits()[split].partition), entry_id)))
}

fn append_properties(properties: Properties<'_>, builder: &mut RawBatchBuilder) -> Result<()> {
    for (name, value) in properties.into_sorted() {
        match str::from_utf8(value).and(str::from_utf8(name)) {
            Ok(name) => builder.push_header(name, Some(value)),
            Err(source) => {
                let name = name.escape_ascii().to_string();
                let message =
                    format!("the property `{name:.100}` is not UTF-8; exclude `__messageProperties` with `columns`");
                return Err(Error::new(ErrorKind::MalformedMessage, message).with_source(source));
            }
        }
    }
    Ok(())
}
