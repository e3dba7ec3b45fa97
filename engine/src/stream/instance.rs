//! Tells a job's reconnect from a takeover, in checkpoint stores that fence instead of locking.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use crate::{CheckpointState, Result, bail, generate_id};

/// One run of a job. A new instance takes the checkpoint over. One that has had it never takes it back from another, so two
/// live instances do not fence each other in turn. Clones are the same instance.
#[derive(Debug, Clone)]
pub struct Instance {
    id: Arc<str>,
    has_saved: Arc<AtomicBool>,
}

impl Default for Instance {
    fn default() -> Self {
        Self { id: generate_id().into(), has_saved: Arc::default() }
    }
}

impl Instance {
    /// Returns `state` with the id of this instance. No two results are equal, since an object's version may be its digest.
    pub fn sign_state(&self, state: &CheckpointState) -> CheckpointState {
        CheckpointState { instance: Some(format!("{}-{}", self.id, generate_id())), ..state.clone() }
    }

    /// Records that a signed state has been stored.
    pub fn record_save(&self) {
        self.has_saved.store(true, Ordering::Relaxed);
    }

    /// Returns true if a signed state has been stored.
    pub fn has_saved(&self) -> bool {
        self.has_saved.load(Ordering::Relaxed)
    }

    /// Fails if another instance has saved `stored` after this one saved a state.
    pub fn check_not_fenced(&self, stored: &CheckpointState) -> Result<()> {
        if self.has_saved() && !stored.instance.as_ref().is_some_and(|signature| signature.starts_with(&*self.id)) {
            bail!(Checkpoint, "this instance is fenced: a newer instance of the job has taken over the checkpoint");
        }
        Ok(())
    }
}
