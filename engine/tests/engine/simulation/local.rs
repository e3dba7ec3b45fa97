//! Drives `run_pipeline` into a transactional sink.

use colstream_engine::{
    PipelineError, Result, Stop, Stream, run_pipeline,
    testing::{MemorySink, Operation},
};

use super::{Cluster, Driver, LOCAL_OPERATIONS};
use crate::support::{AVAILABLE_NOW, FOLLOW, get_numbers};

pub(super) struct PipelineDriver {
    sink: MemorySink,
}

impl PipelineDriver {
    fn deliver_stream(&mut self, mut stream: Stream, mut after_poll: impl FnMut()) -> Result<()> {
        run_pipeline(&mut stream, &mut self.sink, |_| after_poll())
            .map_err(|(PipelineError::Stream(error) | PipelineError::Sink(error))| error)
    }
}

impl Driver for PipelineDriver {
    const OPERATIONS: &[Operation] = LOCAL_OPERATIONS;

    fn new(cluster: &mut Cluster) -> Self {
        Self { sink: MemorySink::new(cluster.fixture.broker.faults(), cluster.rng.usize(1..4)) }
    }

    fn run(&mut self, cluster: &mut Cluster) -> Result<()> {
        let stop = Stop::default();
        let scanner = cluster.fixture.create_scanner().with_stop(stop.clone());
        let options = if cluster.rng.u8(..4) == 0 { AVAILABLE_NOW } else { FOLLOW };
        let stream = scanner.open_stream_with_store(Box::new(cluster.fixture.checkpoint.clone()), &options)?;
        self.deliver_stream(stream, || {
            cluster.apply_random_changes();
            if cluster.rng.u8(..5) == 0 {
                stop.set();
            }
        })
    }

    fn drain(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.deliver_stream(cluster.fixture.open_stream(&AVAILABLE_NOW)?, || {})
    }

    fn get_output(&self) -> Vec<i64> {
        get_numbers(&self.sink.transactions().concat())
    }
}
