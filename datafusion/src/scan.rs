//! Runs each split of a scan as one output partition.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use colstream_engine::TableScan;
use datafusion::{
    arrow::datatypes::SchemaRef,
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    physical_plan::{
        ExecutionPlan,
        empty::EmptyExec,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::convert_error;

/// `DataFusion` starts all partitions at once, and each running split has its own threads and buffers.
const MAX_RUNNING_SPLITS: usize = 16;
/// An operator may need a batch of every partition before it takes more, so one more split starts after this long without one.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn create_execution_plan(scan: &TableScan) -> Result<Arc<dyn ExecutionPlan>> {
    let limiter = Arc::new(SplitLimiter {
        permits: Semaphore::new(MAX_RUNNING_SPLITS).into(),
        queue: Mutex::default(),
        batch_count: 0.into(),
    });
    let create_partition = |scan: TableScan| {
        Arc::new(SplitStream { schema: scan.schema(), scan, limiter: limiter.clone() }) as Arc<dyn PartitionStream>
    };
    let partitions: Vec<_> = scan.divide_by_split().into_iter().map(create_partition).collect();
    if partitions.is_empty() {
        return Ok(Arc::new(EmptyExec::new(scan.schema())));
    }
    Ok(Arc::new(StreamingTableExec::try_new(scan.schema(), partitions, None, [], false, None)?))
}

#[derive(Debug)]
struct SplitLimiter {
    permits: Arc<Semaphore>,
    /// Only the first waiting split watches for a stall.
    queue: Mutex<()>,
    batch_count: AtomicU64,
}

impl SplitLimiter {
    async fn wait_for_turn(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.permits.clone().try_acquire_owned() {
            return Some(permit);
        }
        let _first = self.queue.lock().await;
        loop {
            let batch_count = self.batch_count.load(Ordering::Relaxed);
            match tokio::time::timeout(STALL_TIMEOUT, self.permits.clone().acquire_owned()).await {
                Ok(permit) => return permit.ok(),
                Err(_) if self.batch_count.load(Ordering::Relaxed) == batch_count => return None,
                Err(_) => {}
            }
        }
    }
}

#[derive(Debug)]
struct SplitStream {
    schema: SchemaRef,
    scan: TableScan,
    limiter: Arc<SplitLimiter>,
}

impl PartitionStream for SplitStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = self.scan.clone();
        let limiter = self.limiter.clone();
        let start = async move {
            let permit = limiter.wait_for_turn().await;
            scan.read_async().map(move |batch| {
                let _running = &permit;
                limiter.batch_count.fetch_add(1, Ordering::Relaxed);
                batch.map_err(convert_error)
            })
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::once(start).flatten()))
    }
}
