//! A checkpoint store in memory.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{FaultInjector, Operation};
use crate::{CheckpointState, CheckpointStore, Error, ErrorKind, Result};

/// A [`CheckpointStore`] that keeps the checkpoint's JSON text in memory. Clones share it.
#[derive(Debug, Clone)]
pub struct MemoryCheckpointStore {
    json: Arc<Mutex<Option<String>>>,
    faults: FaultInjector,
}

impl MemoryCheckpointStore {
    /// Creates an empty store.
    pub fn new(faults: &FaultInjector) -> Self {
        Self { json: Arc::default(), faults: faults.clone() }
    }

    /// Returns the stored state, with no injected fault.
    pub fn get_state(&self) -> Result<Option<CheckpointState>> {
        self.json.lock().as_deref().map(CheckpointState::parse).transpose()
    }
}

impl CheckpointStore for MemoryCheckpointStore {
    fn load(&self) -> Result<Option<CheckpointState>> {
        self.faults.run(Operation::LoadCheckpoint, |_| self.get_state())
    }

    fn save(&self, state: &CheckpointState) -> Result<()> {
        self.faults.run(Operation::SaveCheckpoint, |_| {
            let json =
                serde_json::to_string(state).map_err(|error| Error::from_source(ErrorKind::Checkpoint, error))?;
            *self.json.lock() = Some(json);
            Ok(())
        })
    }

    fn location(&self) -> String {
        "in memory".to_owned()
    }
}
