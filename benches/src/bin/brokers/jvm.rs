//! A JVM that runs a Java peer. It lives for all rounds, so that the peer's code stays compiled.

use std::{
    cell::RefCell,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::contender::Measurement;

pub(crate) const KAFKA_PEER: &str = include_str!("java/KafkaPeer.java");
pub(crate) const PULSAR_PEER: &str = include_str!("java/PulsarPeer.java");

pub(crate) struct Jvm {
    child: Child,
    output: RefCell<BufReader<ChildStdout>>,
    _source_directory: TempDir,
}

impl Jvm {
    /// Runs the program `source` with the argument `address`.
    pub(crate) fn start(source: &str, class_path: &str, address: &str) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let source_path = directory.path().join("Peer.java");
        std::fs::write(&source_path, source)?;
        std::fs::write(directory.path().join("Harness.java"), include_str!("java/Harness.java"))?;
        let mut child = Command::new("java")
            // The throughput collector, with a heap that does not have to grow during a round.
            .args(["-XX:+UseParallelGC", "-Xms2g", "--enable-native-access=ALL-UNNAMED"])
            .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", class_path])
            .arg(source_path)
            .arg(address)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start `java`")?;
        let output = BufReader::new(child.stdout.take().context("the JVM has no standard output")?);
        Ok(Self { child, output: output.into(), _source_directory: directory })
    }

    /// Runs one command, whose `arguments` are `name=value`. A later argument overrides an earlier one.
    pub(crate) fn call(&self, action: &str, topic: &str, arguments: &[String]) -> Result<Measurement> {
        let mut input = self.child.stdin.as_ref().context("the JVM has no standard input")?;
        writeln!(input, "{action}\ttopic={topic}\t{}", arguments.join("\t")).context("the JVM has exited")?;
        for line in (&mut *self.output.borrow_mut()).lines() {
            // The other lines are the client's log.
            if let Some(result) = line?.strip_prefix("result ") {
                let numbers = result.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
                let [count, wall, cpu] = numbers[..] else { bail!("the JVM's result `{result}` is malformed") };
                let (wall, cpu) = (Duration::from_nanos(wall), Duration::from_nanos(cpu));
                return Ok(Measurement { wall, cpu, count: count.try_into()? });
            }
        }
        bail!("the JVM exited during `{action}` of topic `{topic}`")
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        // `wait` closes standard input, which ends the command loop.
        let _ = self.child.wait();
    }
}
