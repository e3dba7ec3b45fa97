//! Runs a transactional producer on commands from standard input, and prints `ok` or an error for each.
//!
//! ```text
//! $ cargo run --example transaction_shell localhost:9092 my-transactional-id [TIMEOUT_MS]
//! send TOPIC PARTITION VALUE
//! offset GROUP TOPIC PARTITION NEXT_OFFSET
//! flush
//! commit
//! abort
//! ```

use std::{env, error::Error, io, time::Duration};

use colstream_kafka::{ClientConfig, Producer, ProducerRecord, transport::Cancellation};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [bootstrap_servers, transactional_id, optional @ ..] = &arguments[..] else {
        return Err("usage: transaction_shell BOOTSTRAP_SERVERS TRANSACTIONAL_ID [TIMEOUT_MS]".into());
    };
    let mut config = ClientConfig::new(bootstrap_servers).with_transactional_id(transactional_id);
    if let (Some(transaction), Some(millis)) = (&mut config.produce.transaction, optional.first()) {
        transaction.timeout = Duration::from_millis(millis.parse()?);
    }
    let cancellation = Cancellation::default();
    // This fences every earlier producer with the same id, and aborts its open transaction.
    let mut producer = Producer::connect(&config, &cancellation)?;
    for line in io::stdin().lines() {
        match run_command(&mut producer, &line?, &cancellation) {
            Ok(()) => println!("ok"),
            Err(error) => match error.downcast_ref::<colstream_kafka::Error>() {
                Some(error) => println!("{:?}: {error}", error.kind()),
                None => println!("invalid command: {error}"),
            },
        }
    }
    Ok(())
}

/// A transaction begins with the first record or offset after a commit or an abort.
fn run_command(producer: &mut Producer, line: &str, cancellation: &Cancellation) -> Result<(), Box<dyn Error>> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["send", topic, partition, value] => {
            let partition = Some(partition.parse()?);
            let record = ProducerRecord { partition, value: Some(value.as_bytes()), ..ProducerRecord::default() };
            producer.open_topic(topic, cancellation)?.append(&record)?;
        }
        ["offset", group, topic, partition, offset] => {
            producer.commit_offsets(group, &[(topic, partition.parse()?, offset.parse()?)], cancellation)?;
        }
        ["flush"] => producer.flush(cancellation)?,
        ["commit"] => producer.commit_transaction(cancellation)?,
        ["abort"] => producer.abort_transaction(cancellation)?,
        _ => return Err("expected `send`, `offset`, `flush`, `commit` or `abort` with its arguments".into()),
    }
    Ok(())
}
