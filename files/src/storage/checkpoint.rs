//! A checkpoint in object storage. There is no lock: each save is conditional on the version that this stream last saw.

use std::{io, path::Path};

use colstream_engine::{
    CHECKPOINT_FILE, CheckpointAccess, CheckpointState, CheckpointStore, DirectoryCheckpointStore, Error, ErrorKind,
    Instance, Result, bail,
};
use object_store::{PutMode, UpdateVersion};
use parking_lot::Mutex;

use super::Object;
use crate::FileError;

/// A takeover is retried while the older instance commits between its read and its write.
const MAX_TAKEOVER_ATTEMPTS: usize = 50;

struct ObjectCheckpointStore {
    directory: Object,
    object: Object,
    access: CheckpointAccess,
    instance: Instance,
    /// `None` while the object does not exist.
    version: Mutex<Option<UpdateVersion>>,
}

/// Opens the checkpoint in a local directory, or under an `s3://`, `gs://` or `az://` URL.
///
/// With exclusive access a directory is locked, and an object is taken over for `instance`, which fences any other.
pub fn open_checkpoint_store(
    path: &Path,
    access: CheckpointAccess,
    instance: &Instance,
) -> Result<Box<dyn CheckpointStore>> {
    let convert_error = |error| Error::from_source(ErrorKind::InvalidOption, error).with_context("checkpoint");
    let Some(directory) = Object::parse(path).map_err(convert_error)? else {
        return Ok(Box::new(DirectoryCheckpointStore::open_with_access(path, access)?));
    };
    let object = directory.join(CHECKPOINT_FILE).map_err(convert_error)?;
    Ok(Box::new(ObjectCheckpointStore {
        directory,
        object,
        access,
        instance: instance.clone(),
        version: Mutex::default(),
    }))
}

impl ObjectCheckpointStore {
    fn convert_error(&self, error: io::Error) -> Error {
        FileError::new(&format!("checkpoint {}", self.location()), error).into()
    }

    fn fetch_text(&self) -> Result<Option<String>> {
        let (bytes, version) = self.object.get().map_err(|error| self.convert_error(error))?.unzip();
        *self.version.lock() = version;
        Ok(bytes.map(String::from_utf8_lossy_owned))
    }

    fn parse_state(&self, text: &str) -> Result<CheckpointState> {
        let parse = || {
            let state = CheckpointState::parse(text)?;
            if self.access == CheckpointAccess::Exclusive {
                self.instance.check_not_fenced(&state)?;
            }
            Ok(state)
        };
        parse().map_err(|error: Error| error.with_context(format_args!("checkpoint {}", self.location())))
    }

    /// Returns `None` once `state` is saved, and otherwise the state that another save has stored instead.
    fn try_save(&self, state: &CheckpointState) -> Result<Option<CheckpointState>> {
        let text = self.instance.sign_state(state).to_json();
        let mode = match self.version.lock().clone() {
            None => PutMode::Create,
            Some(_) if self.access == CheckpointAccess::Shared => PutMode::Overwrite,
            Some(version) => PutMode::Update(version),
        };
        match self.object.put(text.clone().into_bytes(), mode) {
            Ok(version) => *self.version.lock() = Some(version),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => match self.fetch_text()? {
                // The response to the first attempt was lost, and the retry met its result.
                Some(stored) if stored == text => {}
                Some(stored) => {
                    // This version must not make a later save succeed.
                    *self.version.lock() = None;
                    return self.parse_state(&stored).map(Some);
                }
                None => {
                    bail!(Checkpoint, "checkpoint {}: it was deleted while the stream was running", self.location())
                }
            },
            Err(error) => return Err(self.convert_error(error)),
        }
        if self.access == CheckpointAccess::Exclusive {
            self.instance.record_save();
        }
        Ok(None)
    }
}

impl CheckpointStore for ObjectCheckpointStore {
    fn load(&self) -> Result<Option<CheckpointState>> {
        for _ in 0..MAX_TAKEOVER_ATTEMPTS {
            let Some(text) = self.fetch_text()? else {
                let offsets = self.directory.join("offsets").and_then(|offsets| offsets.list());
                if !offsets.map_err(|error| self.convert_error(error))?.is_empty() {
                    bail!(
                        Checkpoint,
                        "checkpoint {}: it contains a Spark checkpoint; specify a different one",
                        self.location()
                    );
                }
                return Ok(None);
            };
            let state = self.parse_state(&text)?;
            if self.access != CheckpointAccess::Exclusive || self.try_save(&state)?.is_none() {
                return Ok(Some(state));
            }
        }
        bail!(
            Checkpoint,
            "checkpoint {}: another instance keeps changing it; stop that instance first",
            self.location()
        )
    }

    fn save(&self, state: &CheckpointState) -> Result<()> {
        if self.try_save(state)?.is_some() {
            bail!(
                Connection,
                "checkpoint {}: another save came first, so the stream must be opened again",
                self.location()
            );
        }
        Ok(())
    }

    fn allows_takeover(&self) -> bool {
        true
    }

    fn location(&self) -> String {
        self.directory.to_url()
    }
}
