//! The long polls of `Consumer::wait_for_records`.

use std::{
    iter, thread,
    time::{Duration, Instant},
};

use colstream_kafka::Consumer;
use kafka_protocol::{ResponseError, messages::FetchRequest};

use crate::{
    broker::{Fault, MockCluster, TEST_TIMEOUT, TOPIC},
    support::{create_consumer, create_deadline, list_end_offset, wait_until},
};

/// Returns a consumer that has the metadata, as after the lookup of the end offsets.
fn prepare_consumer(cluster: &MockCluster) -> Consumer {
    let consumer = create_consumer(&cluster.create_config());
    list_end_offset(&consumer, 0).unwrap();
    consumer
}

fn wait_for_first_record(consumer: &Consumer, partitions: &[i32], timeout: Duration) -> bool {
    let end_offsets = Vec::from_iter(partitions.iter().map(|&partition| (TOPIC, partition, 0)));
    consumer.wait_for_records(&end_offsets, timeout, &create_deadline()).unwrap()
}

#[test]
fn append_on_any_broker_ends_the_wait() {
    let cluster = MockCluster::start(2, 2);
    let consumer = prepare_consumer(&cluster);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| wait_for_first_record(&consumer, &[0, 1], TEST_TIMEOUT));
        // The first poll of each broker has expired by then.
        wait_until(|| cluster.count_requests::<FetchRequest>() >= 4);
        assert!(!waiter.is_finished());
        cluster.lock().get_log(1).append_batches(1, 1);
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn short_waits_share_a_poll_and_do_not_repeat_a_failed_one() {
    for fault in [Fault::None, Fault::Reject(ResponseError::NotLeaderOrFollower), Fault::DisconnectBeforeHandling] {
        let cluster = MockCluster::start(1, 1);
        // An open transaction is invisible under `read_committed`.
        cluster.lock().get_log(0).append_transactional(1, 1);
        if !matches!(fault, Fault::None) {
            // The mock does not delay a fetch that is out of range.
            cluster.lock().get_log(0).start_offset = 1;
        }
        cluster.inject::<FetchRequest>(iter::repeat(fault));
        let consumer = prepare_consumer(&cluster);
        let start_time = Instant::now();
        for _ in 0..10 {
            assert!(!wait_for_first_record(&consumer, &[0], Duration::from_millis(5)));
        }
        wait_until(|| cluster.count_requests::<FetchRequest>() > 0);
        assert!(cluster.count_requests::<FetchRequest>() as u128 <= 1 + start_time.elapsed().as_millis() / 500);
    }
}

#[test]
fn concurrent_waits_on_one_broker_are_independent() {
    let cluster = MockCluster::start(1, 2);
    let consumer = prepare_consumer(&cluster);
    thread::scope(|scope| {
        let idle_waiter = scope.spawn(|| wait_for_first_record(&consumer, &[0], TEST_TIMEOUT));
        wait_until(|| cluster.count_requests::<FetchRequest>() > 0);
        cluster.lock().get_log(1).append_batches(1, 1);
        let has_records = wait_for_first_record(&consumer, &[1], Duration::from_secs(5));
        cluster.lock().get_log(0).append_batches(1, 1);
        assert!(has_records && idle_waiter.join().unwrap());
    });
}
