//! The `pulsar` crate in its fastest configuration: an exclusive consumer that never acknowledges, and colstream's batch size.

#![allow(clippy::large_futures, reason = "boxing them would slow the peer down")]

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use pulsar::{Consumer, ConsumerOptions, ProducerOptions, Pulsar, SubType, TokioExecutor, consumer::InitialPosition};

use crate::{WRITE_TOPIC, workload::Workload};

pub(crate) fn read(url: &str, topic: &str, count: usize, callback: &mut dyn FnMut(&[u8])) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let client = Pulsar::builder(url, TokioExecutor).build().await?;
        let options = ConsumerOptions::default().durable(false).with_initial_position(InitialPosition::Earliest);
        let builder =
            client.consumer().with_topic(topic).with_subscription_type(SubType::Exclusive).with_options(options);
        let mut consumer: Consumer<Vec<u8>, _> = builder.with_batch_size(50_000).build().await?;
        for _ in 0..count {
            callback(
                &consumer
                    .try_next()
                    .await?
                    .context("the consumer ended before the expected message count")?
                    .payload
                    .data,
            );
        }
        Ok(())
    })
}

pub(crate) fn write(url: &str, workload: &Workload, count: usize) -> Result<usize> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let client = Pulsar::builder(url, TokioExecutor).build().await?;
        let options = ProducerOptions {
            batch_size: Some(10_000),
            batch_byte_size: Some(128 << 10),
            block_queue_if_full: true,
            ..ProducerOptions::default()
        };
        let mut producer = client.producer().with_topic(WRITE_TOPIC).with_options(options).build().await?;
        let mut receipts = std::collections::VecDeque::new();
        for payload in workload.iterate_payloads(count) {
            receipts.push_back(producer.send_non_blocking(payload).await?);
            if receipts.len() > 50_000
                && let Some(receipt) = receipts.pop_front()
            {
                receipt.await?;
            }
        }
        producer.send_batch().await?;
        for receipt in receipts {
            receipt.await?;
        }
        Ok(count)
    })
}
