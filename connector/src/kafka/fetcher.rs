//! Implements the engine's fetch interface on the Kafka client.

use std::time::Duration;

use colstream_engine::{Fetcher, Loss, POLL_INTERVAL, RawBatchBuilder};
use colstream_kafka::{self as client, DataLoss, FetchEvent, LossCause, records::RecordSet};

use super::{convert_error, records::append_records};
use crate::{Position, Result, Stop};

/// A set of at least this size ends its raw batch, which can then refer to its buffer instead of copying it.
const MIN_SHARED_BYTES: usize = 256 << 10;

pub(super) struct KafkaFetcher {
    client: client::Fetcher,
    /// The set that did not fit in the last raw batch.
    pending: Option<RecordSet>,
}

impl KafkaFetcher {
    pub(super) fn new(client: client::Fetcher) -> Self {
        Self { client, pending: None }
    }
}

impl Fetcher for KafkaFetcher {
    fn fill(&mut self, builder: &mut RawBatchBuilder, _: &Stop) -> Result<Option<Loss>> {
        let mut timeout = POLL_INTERVAL;
        while !builder.is_full() && builder.find_unfinished_split().is_some() {
            let mut set = match self.pending.take() {
                Some(set) => set,
                None => match self.client.poll(timeout).map_err(convert_error)? {
                    FetchEvent::Records(set) => set,
                    FetchEvent::Loss(loss) => return Ok(Some(convert_loss(loss))),
                    FetchEvent::Pending | FetchEvent::Finished => break,
                },
            };
            timeout = Duration::ZERO;
            append_records(&mut set, builder).map_err(|error| convert_error(self.client.locate_error(error)))?;
            if set.next_batch().is_some() {
                self.pending = Some(set);
            } else if set.data().len() >= MIN_SHARED_BYTES {
                builder.end_batch();
            }
        }
        Ok(None)
    }

    fn last_error(&self) -> Option<String> {
        self.client.get_last_error().map(|error| error.to_string())
    }
}

fn convert_loss(loss: DataLoss) -> Loss {
    let (resume_offset, reason) = match loss.cause {
        LossCause::Retention { start_offset } => (start_offset, None),
        LossCause::Truncation { end_offset } => {
            let reason = format!(
                "was truncated to offset {end_offset}, as by an unclean leader election, so its later messages are lost or replaced"
            );
            (loss.resume_offset, Some(reason))
        }
        _ => (loss.resume_offset, Some("was deleted or recreated before all its messages were read".to_owned())),
    };
    Loss { split: loss.range_index, resume: Position::Offset(resume_offset), reason }
}
