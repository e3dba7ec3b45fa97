//! The Pulsar benchmarks. All clients read batches of up to 128 KB, written by Java's producer if it is available, or else by colstream.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use colstream::{Sink, Source};
use colstream_bench::shapes::Shape;
use colstream_pulsar::{
    Client, Config, Event, Pool, Subscription,
    wire::{Entry, EntryId},
};

use crate::{
    Arguments, WRITE_TOPIC,
    contender::{Contender, Race},
    jvm::{Jvm, PULSAR_PEER},
    workload::{Workload, count_rows},
};

pub(crate) fn run_benchmarks(arguments: &Arguments, shapes: &[(&str, Shape)]) -> Result<()> {
    let jvm = arguments.class_path.as_ref().map(|jars| Jvm::start(PULSAR_PEER, jars, &arguments.url)).transpose()?;
    for (name, shape) in shapes {
        race_clients(arguments, jvm.as_ref(), &Workload::generate(name, shape)?)?;
    }
    Ok(())
}

fn race_clients(arguments: &Arguments, jvm: Option<&Jvm>, workload: &Workload) -> Result<()> {
    let url = &arguments.url;
    let name = &workload.case.name;
    let message_count = arguments.messages.get();
    let topic = &format!("colstream-race-{name}-{message_count}");
    let java_arguments = &[&workload.java_arguments[..], &[format!("count={message_count}")]].concat();
    let delete = |topic: &str| {
        let address = format!("{}/admin/v2/persistent/public/default/{topic}?force=true", arguments.admin);
        ensure!(
            Command::new("curl").args(["-sX", "DELETE", &address]).output()?.status.success(),
            "the request to {address} failed"
        );
        Ok(())
    };
    let read =
        || count_rows(Source::builder(url).with_topic(topic).with_options(arguments.read_options.iter().cloned()));
    let write = |topic: &str| workload.write(Sink::builder(url).with_topic(topic), message_count);
    if read().ok() != Some(message_count) {
        delete(topic)?;
        if let Some(jvm) = jvm {
            jvm.call("write", topic, java_arguments)?;
        } else {
            write(topic)?;
        }
    }

    let mut reads = vec![
        Contender::new("colstream, typed", read),
        Contender::new("whole entries, not unpacked (the limit)", || count_entry_messages(url, topic, message_count)),
    ];
    let mut writes = vec![Contender::new("colstream, from rows", || write(WRITE_TOPIC))];
    #[cfg(feature = "pulsar-crate")]
    {
        reads.push(Contender::new("pulsar crate into arrow-avro", || {
            workload.feed_arrow_avro(|callback| crate::pulsar_crate::read(url, topic, message_count, callback))
        }));
        writes.push(Contender::new("pulsar crate, ready bytes", || {
            crate::pulsar_crate::write(url, workload, message_count)
        }));
    }
    if let Some(jvm) = jvm {
        let read = || jvm.call("read", topic, java_arguments);
        reads.push(Contender::new_external("Java reader, bytes only, warm", read).with_warm_up());
        let write = || jvm.call("write", WRITE_TOPIC, java_arguments);
        writes.push(Contender::new_external("Java producer, ready bytes, warm", write).with_warm_up());
    }
    Race { title: format!("{name} read"), message_count, contenders: reads }.run_reads(arguments)?;
    let race = Race { title: format!("{name} write"), message_count, contenders: writes };
    race.run(arguments, || delete(WRITE_TOPIC), || Ok(()))?;
    delete(WRITE_TOPIC)
}

/// Measures the broker's throughput: receives entries without unpacking them, and sums their message counts.
fn count_entry_messages(url: &str, topic: &str, expected_count: usize) -> Result<usize> {
    let timeout = Duration::from_secs(30);
    let topic = format!("persistent://public/default/{topic}");
    let reader = Subscription::new_reader(topic, format!("race-{}", fastrand::u64(..)), EntryId::EARLIEST);
    let runtime = tokio::runtime::Runtime::new()?;
    let client = Client::try_new(Config::new(url)?)?;
    let pool = Pool::default();
    let consumer = runtime.block_on(client.subscribe(&reader, Some(&pool)))?;
    consumer.grant_permits(1 << 30);
    let mut count = 0;
    while count < expected_count
        && let events @ [_, ..] = &pool.receive(timeout)[..]
    {
        for event in events {
            let Event::Entry(_, _, bytes) = event else { anyhow::bail!("the reader was closed") };
            count += Entry::parse(bytes.clone())?.permits() as usize;
        }
    }
    Ok(count)
}
