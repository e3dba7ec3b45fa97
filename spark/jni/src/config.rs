//! The options of a table, as Java passes them.

use std::collections::BTreeMap;

use colstream::Operation;
use colstream::{Builder, Result, Sink, Source, Stop, schema::Options};
use colstream_engine::BrokerKind;
use colstream_spark::{RowWriter, WriteDefaults, select_options};
use serde::Deserialize;

use crate::exports::create_interrupt_stop;

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Config {
    broker: BrokerKind,
    /// Those of a `DataFrame` reader or writer, or of a catalog table.
    properties: BTreeMap<String, String>,
    /// The options of one query, which override the table's.
    options: BTreeMap<String, String>,
}

impl Config {
    pub(crate) fn open_source(&self) -> Result<Source> {
        self.configure(Source::builder, Operation::Read).with_stop(create_interrupt_stop()).open()
    }

    pub(crate) fn open_writer(&self, schema: &str, defaults: WriteDefaults, stop: Stop) -> Result<RowWriter> {
        let builder = self.configure(|url| defaults.apply(Sink::builder(url)), Operation::Write);
        RowWriter::new(builder.with_stop(stop).open()?, self.broker, defaults, schema)
    }

    /// An age such as `since=2h` is measured from the time at which a source is opened.
    pub(crate) fn depends_on_time(&self) -> bool {
        let options = self.merge_options(Operation::Read);
        options.has("since") || options.has("until")
    }

    /// The hosts are in the options, as with the JVM connectors.
    fn configure<T>(&self, create_builder: impl FnOnce(&str) -> Builder<T>, operation: Operation) -> Builder<T> {
        let url = match self.broker {
            BrokerKind::Kafka => "kafka://",
            BrokerKind::Pulsar => "pulsar://",
        };
        create_builder(url).with_options(self.merge_options(operation))
    }

    fn merge_options(&self, operation: Operation) -> Options {
        let mut options = select_options(self.properties.clone(), operation);
        for (name, value) in select_options(self.options.clone(), operation) {
            options.set(name, value);
        }
        options
    }
}
