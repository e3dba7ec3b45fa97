//! The Kafka benchmarks. All clients verify CRCs, read only committed messages and write idempotently.

use anyhow::{Context, Result, ensure};
use colstream::{Builder, Sink, Source};
use colstream_bench::shapes::Shape;

use crate::{
    Arguments, WRITE_TOPIC,
    command::Invocation,
    contender::{Contender, Race},
    jvm::{Jvm, KAFKA_PEER},
    latency::measure_latency,
    scenario::{JAVA_SETTINGS, Scenario},
    workload::{Workload, count_rows},
};

pub(crate) fn run_benchmarks(arguments: &Arguments, servers: &str, shapes: &[(&str, Shape)]) -> Result<()> {
    let class_path = arguments.class_path.as_deref().context("Kafka's benchmarks require `--class-path`")?;
    let jvm = Jvm::start(KAFKA_PEER, class_path, servers)?;
    if let Some(count) = arguments.latency {
        let (name, shape) = &shapes[0];
        return Benchmark::new(arguments, servers, &jvm, Workload::generate(name, shape)?, Scenario::Plain)?
            .run_latency(count.get());
    }
    for (name, shape) in shapes {
        for &scenario in arguments.scenarios.iter().filter(|&&scenario| *name == "flat" || scenario == Scenario::Plain)
        {
            let benchmark = Benchmark::new(arguments, servers, &jvm, Workload::generate(name, shape)?, scenario)?;
            benchmark.race_reads()?;
            benchmark.race_writes()?;
            benchmark.race_copies()?;
        }
    }
    Ok(())
}

/// One shape in one scenario.
struct Benchmark<'a> {
    arguments: &'a Arguments,
    jvm: &'a Jvm,
    workload: Workload,
    scenario: Scenario,
    servers: &'a str,
    /// The options that every client needs to connect to `servers`.
    security_options: Vec<(&'a str, &'a str)>,
}

impl<'a> Benchmark<'a> {
    fn new(
        arguments: &'a Arguments,
        mut servers: &'a str,
        jvm: &'a Jvm,
        mut workload: Workload,
        scenario: Scenario,
    ) -> Result<Self> {
        if scenario.has_keys() {
            workload.add_keys()?;
        }
        if scenario.has_headers() {
            workload.add_headers()?;
        }
        let mut security_options = Vec::new();
        if scenario == Scenario::Tls {
            let (address, ca_path) = Option::zip(arguments.tls_address.as_deref(), arguments.tls_ca.as_deref())
                .context("the scenario `tls` requires `--tls-address` and `--tls-ca`")?;
            servers = address;
            security_options = vec![
                ("kafka.security.protocol", "SSL"),
                ("kafka.ssl.truststore.type", "PEM"),
                ("kafka.ssl.truststore.location", ca_path),
            ];
        }
        Ok(Self { arguments, jvm, workload, scenario, servers, security_options })
    }

    fn race_reads(&self) -> Result<()> {
        let message_count = self.scenario.get_read_count(self.arguments.messages.get());
        let topic = &self.prepare_read_topic(message_count)?;
        let java_arguments = self.get_java_arguments(message_count);
        let mut contenders = vec![Contender::new("colstream, typed", || count_rows(self.configure_source(topic)))];
        if let Some(invocation) = self.get_invocation(topic) {
            contenders.push(invocation.create_reader());
        }
        let read = || self.jvm.call("read", topic, &java_arguments);
        contenders.push(Contender::new_external("Java consumer, bytes only, warm", read).with_warm_up());
        #[cfg(feature = "rdkafka")]
        if self.scenario == Scenario::Plain {
            contenders.extend(crate::rdkafka_crate::create_readers(&self.workload, self.servers, topic, message_count));
        }
        Race { title: self.format_title("read"), message_count, contenders }.run_reads(self.arguments)
    }

    fn race_writes(&self) -> Result<()> {
        let message_count = self.scenario.get_write_count(self.arguments.messages.get());
        let java_arguments = self.get_java_arguments(message_count);
        let mut contenders =
            vec![Contender::new("colstream, from rows", || self.workload.write(self.configure_sink(), message_count))];
        if let Some(invocation) = self.get_invocation(WRITE_TOPIC) {
            contenders.push(invocation.create_writer(message_count));
        }
        let write = || self.jvm.call("write", WRITE_TOPIC, &java_arguments);
        contenders.push(Contender::new_external("Java producer, ready bytes, warm", write).with_warm_up());
        #[cfg(feature = "rdkafka")]
        if self.scenario == Scenario::Plain {
            contenders.push(crate::rdkafka_crate::create_writer(
                &self.workload,
                self.servers,
                WRITE_TOPIC,
                message_count,
            ));
        }
        let verify = || {
            let stored_count = self.count_messages(WRITE_TOPIC)?;
            ensure!(stored_count == message_count, "the topic has {stored_count} of {message_count} messages");
            Ok(())
        };
        let race = Race { title: self.format_title("write"), message_count, contenders };
        race.run(self.arguments, || self.recreate_topic(WRITE_TOPIC), verify)?;
        self.delete_write_topic()
    }

    /// Both clients copy bytes in transactions, so the target also has their markers.
    fn race_copies(&self) -> Result<()> {
        let message_count = self.arguments.messages.get();
        let Some(invocation) = self.get_invocation(WRITE_TOPIC) else { return Ok(()) };
        let topic = &self.prepare_read_topic(message_count)?;
        let mut java_arguments = self.get_java_arguments(message_count);
        java_arguments.push(format!("target={WRITE_TOPIC}"));
        let copy = || self.jvm.call("copy", topic, &java_arguments);
        let contenders = vec![
            invocation.create_copier(topic, message_count),
            Contender::new_external("Java transactional loop, warm", copy).with_warm_up(),
        ];
        let verify = || {
            let stored_count = count_rows(self.configure_source(WRITE_TOPIC))?;
            ensure!(stored_count == message_count, "the topic has {stored_count} of {message_count} messages");
            Ok(())
        };
        let race = Race { title: self.format_title("copy"), message_count, contenders };
        race.run(self.arguments, || self.recreate_topic(WRITE_TOPIC), verify)?;
        self.delete_write_topic()
    }

    fn run_latency(&self, count: usize) -> Result<()> {
        self.recreate_topic(WRITE_TOPIC)?;
        let row = self.workload.iterate_batches(1).next().context("the workload has no rows")?;
        measure_latency(&self.configure_source(WRITE_TOPIC).open()?, self.configure_sink().open()?, row, count)?;
        self.delete_write_topic()
    }

    /// Returns the name of the topic to read. Java's producer writes it, unless an earlier run has.
    fn prepare_read_topic(&self, count: usize) -> Result<String> {
        let content = if self.scenario == Scenario::Tls { Scenario::Plain } else { self.scenario };
        let topic = format!("colstream-race-{}-{}-{count}", self.workload.case.name, content.get_name());
        if self.count_messages(&topic)? != count {
            self.recreate_topic(&topic)?;
            self.jvm.call("write", &topic, &self.get_java_arguments(count))?;
        }
        Ok(topic)
    }

    fn configure_source(&self, topic: &str) -> Builder<Source> {
        Source::builder(&format!("kafka://{}", self.servers))
            .with_topic(topic)
            .with_value_schema(self.workload.case.schema.clone())
            .with_option("includeHeaders", self.scenario.has_headers())
            .with_options(self.security_options.iter().copied())
            .with_options(self.arguments.read_options.iter().cloned())
    }

    fn configure_sink(&self) -> Builder<Sink> {
        Sink::builder(&format!("kafka://{}", self.servers))
            .with_topic(WRITE_TOPIC)
            .with_flat_layout()
            .with_value_schema(self.workload.case.schema.clone())
            .with_options(self.security_options.iter().chain(self.scenario.get_producer_settings()).copied())
    }

    fn get_java_arguments(&self, count: usize) -> Vec<String> {
        let settings = [
            JAVA_SETTINGS,
            self.scenario.get_java_overrides(),
            self.scenario.get_producer_settings(),
            &self.security_options,
        ];
        let mut arguments = self.workload.java_arguments.clone();
        arguments.extend([format!("count={count}"), format!("kafka.bootstrap.servers={}", self.servers)]);
        arguments.extend(settings.concat().iter().map(|(name, value)| format!("{name}={value}")));
        arguments.extend(self.arguments.java_properties.iter().map(|(name, value)| format!("kafka.{name}={value}")));
        arguments
    }

    /// The command runs only in the plain scenario.
    fn get_invocation<'b>(&'b self, topic: &'b str) -> Option<Invocation<'b>> {
        let binary = self.arguments.command.as_deref().filter(|_| self.scenario == Scenario::Plain)?;
        Some(Invocation { binary, url: &self.arguments.url, topic, workload: &self.workload })
    }

    fn format_title(&self, operation: &str) -> String {
        format!("{} {} {operation}", self.workload.case.name, self.scenario.get_name())
    }

    fn count_messages(&self, topic: &str) -> Result<usize> {
        Ok(self.jvm.call("count", topic, &[])?.count)
    }

    fn recreate_topic(&self, topic: &str) -> Result<()> {
        self.jvm.call("recreate", topic, &[format!("partitions={}", self.scenario.get_partition_count())])?;
        Ok(())
    }

    fn delete_write_topic(&self) -> Result<()> {
        self.jvm.call("delete", WRITE_TOPIC, &[])?;
        Ok(())
    }
}
