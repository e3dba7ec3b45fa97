//! Reads what is new in a Kafka topic in micro-batches, and commits each once it has been handled.
//!
//! `cargo run --example stream kafka://localhost:9092 orders checkpoint`

use std::error::Error;

use colstream::{Source, StreamOptions};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, topic, checkpoint] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: URL TOPIC CHECKPOINT".into());
    };
    let source = Source::builder(url).with_topic(topic).with_option("maxOffsetsPerTrigger", 2).open()?;
    let options = StreamOptions { checkpoint: Some(checkpoint.into()), starts_at_earliest: true, available_now: true };
    for batch in source.stream(&options)? {
        let batch = batch?;
        let lag: u64 = batch.lag().iter().filter_map(|(_, lag)| *lag).sum();
        println!("{} rows, {lag} behind", batch.num_rows());
        batch.commit()?;
    }
    Ok(())
}
