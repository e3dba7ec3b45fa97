//! Runs the engine's conformance suite on a broker adapter. Standard input is the JSON of `ExpectedTopics`.

use colstream::Source;
use colstream_engine::testing::conformance::{ExpectedTopics, check_broker};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, url, topics @ ..] = &arguments[..] else { return Err("usage: URL TOPIC... < EXPECTED.json".into()) };
    let expected: ExpectedTopics = serde_json::from_reader(std::io::stdin().lock())?;
    let source = Source::builder(url).with_topics(topics).open()?;
    check_broker(source.scanner().broker().clone(), &expected)?;
    println!("{} partitions conform", expected.partitions.len());
    Ok(())
}
