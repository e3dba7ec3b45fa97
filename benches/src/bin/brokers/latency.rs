//! The latency of a stream on a nearly idle topic.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use colstream::{Sink, Source, StreamOptions};
use fastrand::Rng;

const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends `row` `count` times, and prints the times from [`Sink::write`] to its arrival from a default stream.
pub(crate) fn measure_latency(source: &Source, mut sink: Sink, row: RecordBatch, count: usize) -> Result<()> {
    let mut stream = source.stream(&StreamOptions::default())?;
    // The first poll fixes the starting offsets, if opening the stream did not.
    stream.poll(Duration::ZERO)?;
    let producer = thread::spawn(move || -> Result<Vec<Instant>> {
        let mut rng = Rng::with_seed(5);
        let mut send_times = Vec::new();
        for _ in 0..count {
            // The mean interval is one second. A fixed one could stay in phase with the stream's timers.
            thread::sleep(Duration::from_millis(rng.u64(500..=1500)));
            send_times.push(Instant::now());
            sink.write(&row)?;
            sink.flush()?;
        }
        Ok(send_times)
    });
    let mut arrival_times = Vec::new();
    while arrival_times.len() < count
        && let Some(batch) = stream.poll(ARRIVAL_TIMEOUT)?
    {
        arrival_times.extend(std::iter::repeat_n(Instant::now(), batch.num_rows()));
    }
    let send_times = producer.join().ok().context("the producer panicked")??;
    ensure!(arrival_times.len() == count, "the stream returned {} of {count} rows", arrival_times.len());
    let mut latencies: Vec<_> = arrival_times.iter().zip(send_times).map(|(&arrival, send)| arrival - send).collect();
    latencies.sort();
    println!("latency of {count} messages: median {:.1?}, maximum {:.1?}", latencies[count / 2], latencies[count - 1]);
    Ok(())
}
