//! The option `deadLetterTopic`: a topic in the source's cluster that receives malformed messages.

use std::{fmt, sync::Arc};

use arrow_array::{ArrayRef, BinaryArray, ListArray, RecordBatch, StringArray, StructArray, TimestampMillisecondArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use colstream_codec::Mode;
use colstream_engine::{Broker, BrokerKind, DeadLetter, DeadLetterQueue, KeyValuePair, bail};
use colstream_schema::pulsar;
use parking_lot::Mutex;

use crate::{Partition, Result, Sink, Stop, setup::Setup};

/// The headers in which Confluent's serializers put schema ids.
pub(crate) const ID_HEADERS: KeyValuePair<&str> = KeyValuePair { key: "__key_schema_id", value: "__value_schema_id" };
const HEADER_PREFIX: &str = "deadLetter.";

pub(crate) struct DeadLetterTopic {
    topic: String,
    kind: BrokerKind,
    setup: Setup,
    /// It connects for the first malformed message, and again after a failure.
    sink: Mutex<Option<Sink>>,
}

impl DeadLetterTopic {
    /// Takes `deadLetterTopic` and, if that is set, `mode`: the engine diverts the messages at which `FAILFAST` would stop.
    pub(crate) fn from_setup(source: &mut Setup) -> Result<Option<Self>> {
        let Some(topic) = source.options.take_non_blank("deadLetterTopic") else { return Ok(None) };
        if source
            .options
            .take_choice("mode", &Mode::NAMES)?
            .or(source.mode.take())
            .is_some_and(|mode| mode != Mode::DropMalformed)
        {
            bail!(InvalidOption, "`deadLetterTopic` removes malformed messages from the rows; remove `mode`");
        }
        let topic = topic.trim().to_owned();
        let mut setup = Setup { topic: Some(topic.clone()), has_flat_layout: true, ..source.clone_connection() };
        setup.options.set("valueFormat", "raw");
        Ok(Some(Self { topic, kind: source.get_broker_kind()?, setup, sink: Mutex::default() }))
    }

    /// Reading the topic would send each of its messages to it again.
    pub(crate) fn check_not_selected(&self, broker: &dyn Broker) -> Result<()> {
        if is_topic_selected(broker, &self.topic)? {
            bail!(
                InvalidOption,
                "`deadLetterTopic` is `{}`, which the read selects; specify another topic",
                self.topic
            );
        }
        Ok(())
    }

    fn create_rows(&self, letters: &[DeadLetter<'_>]) -> Result<RecordBatch> {
        let headers: Vec<_> = letters.iter().map(list_headers).collect();
        let names: StringArray = headers.iter().flatten().map(|(name, _)| Some(name)).collect();
        let values: BinaryArray = headers.iter().flatten().map(|(_, value)| value.as_ref()).collect();
        let fields = vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)];
        let entries = StructArray::try_new(fields.clone().into(), vec![Arc::new(names), Arc::new(values)], None)?;
        let item = Field::new_list_field(DataType::Struct(fields.into()), true);
        let offsets = OffsetBuffer::from_lengths(headers.iter().map(Vec::len));
        let get_time = |letter: &DeadLetter<'_>| {
            Some(if self.kind == BrokerKind::Kafka { letter.timestamp } else { letter.time_detail })
                .filter(|&millis| millis > 0)
        };
        let columns: [(&str, ArrayRef); 4] = [
            ("value", Arc::new(letters.iter().map(|letter| letter.payloads.value).collect::<BinaryArray>())),
            (pulsar::KEY, Arc::new(letters.iter().map(|letter| letter.payloads.key).collect::<BinaryArray>())),
            (
                pulsar::EVENT_TIME,
                Arc::new(letters.iter().map(get_time).collect::<TimestampMillisecondArray>().with_timezone("UTC")),
            ),
            (pulsar::HEADERS, Arc::new(ListArray::try_new(item.into(), offsets, Arc::new(entries), None)?)),
        ];
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

impl DeadLetterQueue for DeadLetterTopic {
    fn send(&self, letters: &[DeadLetter<'_>], stop: &Stop) -> Result<()> {
        let mut slot = self.sink.lock();
        let mut send = || {
            let mut sink = match slot.take() {
                Some(sink) => sink,
                None => Sink::new(Setup { stop: stop.clone(), ..self.setup.clone() })?,
            };
            sink.writer.set_stop(stop.clone());
            sink.write(&self.create_rows(letters)?)?;
            sink.flush()?;
            *slot = Some(sink);
            Ok(())
        };
        send().map_err(|error: crate::Error| error.with_context(format_args!("dead letter topic `{}`", self.topic)))
    }
}

/// It omits the setup, which may contain credentials.
impl fmt::Debug for DeadLetterTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetterTopic").field("topic", &self.topic).finish_non_exhaustive()
    }
}

/// Returns true if `broker` selects the topic that a user calls `name`.
#[cfg_attr(not(feature = "pulsar"), expect(clippy::unnecessary_wraps, reason = "only a Pulsar name can be invalid"))]
pub(crate) fn is_topic_selected(broker: &dyn Broker, name: &str) -> Result<bool> {
    #[cfg(feature = "pulsar")]
    if broker.capabilities().kind == BrokerKind::Pulsar {
        return Ok(broker.is_selected(&crate::pulsar::parse_partition(name)?));
    }
    Ok(broker.is_selected(&Partition::new(name, 0)))
}

/// Returns the message's headers, followed by its origin and the reason. These replace those of an earlier failure.
fn list_headers(letter: &DeadLetter<'_>) -> Vec<(String, Option<Vec<u8>>)> {
    let mut headers = Vec::new();
    for &(name, value) in letter.headers.iter().filter(|(name, _)| !name.starts_with(HEADER_PREFIX.as_bytes())) {
        headers.push((String::from_utf8_lossy(name).into_owned(), value.map(<[u8]>::to_vec)));
    }
    for (name, id) in [(ID_HEADERS.key, letter.header_ids.key), (ID_HEADERS.value, letter.header_ids.value)] {
        if let Some(id) = id {
            headers.push((name.to_owned(), Some(id.to_vec())));
        }
    }
    let offset = letter.position.format_id();
    let mut add_header =
        |name: &str, value: String| headers.push((format!("{HEADER_PREFIX}{name}"), Some(value.into_bytes())));
    add_header("topic", letter.partition.topic.to_string());
    add_header("partition", letter.partition.index.to_string());
    add_header("offset", offset);
    if let Some(version) = letter.schema_version {
        add_header("schemaVersion", version.to_string());
    }
    add_header("reason", format!("{:.1000}", letter.reason));
    headers
}
