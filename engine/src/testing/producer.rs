//! A producer that writes to a `MemoryBroker`.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Fields;
use colstream_codec::Encoder;
use colstream_schema::{RowTypes, Table, WireSchema};

use super::{MemoryBroker, Message, Operation};
use crate::{KeyValuePair, Partition, PreparedMessages, Producer, Result, Stop, check_event_times, encode_rows};

/// A [`Producer`] that appends values to partition 0 of their topic when it is flushed.
#[derive(Debug)]
pub struct MemoryProducer {
    broker: Arc<MemoryBroker>,
    schema: WireSchema,
    in_flight: Vec<(Partition, Message)>,
    acknowledged_count: u64,
}

impl MemoryProducer {
    /// Creates a producer that encodes rows with `schema`, and uses the fault injector of `broker`.
    pub fn new(broker: Arc<MemoryBroker>, schema: WireSchema) -> Self {
        Self { broker, schema, in_flight: Vec::new(), acknowledged_count: 0 }
    }
}

impl Producer for MemoryProducer {
    fn get_row_types(&mut self, _topic: Option<&str>) -> Result<RowTypes> {
        Ok(RowTypes { is_open: true, ..RowTypes::from_table(Table::from_fields(Fields::empty())?) })
    }

    fn prepare(&mut self, _topic: &str, rows: &RecordBatch, _stop: &Stop) -> Result<PreparedMessages> {
        let encoded = encode_rows(&Encoder::new(&self.schema)?, rows)?;
        check_event_times(&encoded)?;
        Ok(PreparedMessages { encoded, partitions: None, header_ids: KeyValuePair::default() })
    }

    fn register_schemas(&mut self, _: &str, _: &RecordBatch, _: &mut PreparedMessages, _: &Stop) -> Result<()> {
        self.broker.faults().run(Operation::RegisterSchemas, |_| Ok(()))
    }

    fn send(&mut self, topic: &str, messages: &PreparedMessages, stop: &Stop) -> Result<()> {
        stop.check()?;
        self.broker.faults().run(Operation::Send, |_| {
            for payload in &messages.encoded.payloads {
                let message = Message { value: payload.map(<[u8]>::to_vec), ..Message::new([]) };
                self.in_flight.push((Partition::new(topic, 0), message));
            }
            Ok(())
        })
    }

    fn flush(&mut self, stop: &Stop) -> Result<()> {
        stop.check()?;
        let in_flight = std::mem::take(&mut self.in_flight);
        self.broker.faults().run(Operation::Flush, |_| {
            for (partition, message) in in_flight {
                self.broker.append(&partition, [message]);
                self.acknowledged_count += 1;
            }
            Ok(())
        })
    }

    fn acknowledged_count(&self) -> u64 {
        self.acknowledged_count
    }
}
