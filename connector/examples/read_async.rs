//! Counts the rows of a topic from async code.
//!
//! `cargo run --example read_async kafka://localhost:9092 orders`

use std::error::Error;

use colstream::Source;
use futures_util::TryStreamExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, topic] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("usage: URL TOPIC".into()) };
    let mut batches = Source::builder(url).with_topic(topic).open()?.read_async();
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
    }
    println!("{rows} rows");
    Ok(())
}
