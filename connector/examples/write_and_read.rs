//! Writes typed rows to a Kafka topic, and reads two of their columns back.
//!
//! `cargo run --example write_and_read kafka://localhost:9092 orders http://localhost:8081`

use std::{error::Error, sync::Arc};

use colstream::{
    Sink, Source,
    arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchReader, StringArray},
};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, topic, registry] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: URL TOPIC REGISTRY".into());
    };
    let rows = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef),
        ("city", Arc::new(StringArray::from(vec![Some("Zürich"), None, Some("Boston")]))),
        ("__key", Arc::new(StringArray::from(vec!["a", "a", "a"]))),
    ])?;
    let mut sink = Sink::builder(url).with_topic(topic).with_flat_layout().with_registry(registry).open()?;
    sink.write(&rows)?;
    println!("wrote {} rows", sink.flush()?);

    let source = Source::builder(url)
        .with_topic(topic)
        .with_flat_layout()
        .with_registry(registry)
        .with_columns(&["id", "city"])
        .open()?;
    let reader = source.read()?;
    let names: Vec<_> = reader.schema().fields().iter().map(|field| field.name().clone()).collect();
    let count = reader.map(|batch| batch.map(|batch| batch.num_rows())).sum::<Result<usize, _>>()?;
    println!("read {count} rows of {}", names.join(", "));
    Ok(())
}
