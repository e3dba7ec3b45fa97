//! The README's example.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, topic] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("usage: URL TOPIC".into()) };
    for batch in colstream::Source::builder(url).with_topic(topic).open()?.read()? {
        println!("{} rows", batch?.num_rows());
    }
    Ok(())
}
