//! Assigns each topic partition in an output directory to one stream, so that no row is written by two.
//!
//! `_claims/STREAM.claim` lists the partitions of a stream. In a local directory the stream locks `_claims/STREAM.lock` while
//! it runs, and what streams share is read and changed under `_claims/directory.lock`. Object storage has no locks, so there
//! a stream checks the other claims again after it has written its own.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use colstream_engine::CHECKPOINT_FILE;
use serde::{Deserialize, Serialize};

use super::{Partitioning, parse_file_name, staging::STAGING};
use crate::{FileError, Output, Result, error::InFile, storage::Location};

/// Query engines skip a name that starts with `_`. Unlike a dot file, it moves with `mv directory/* elsewhere`.
const CLAIMS: &str = "_claims";

/// Topic names and partition indexes.
type Partitions = BTreeSet<(String, i32)>;

/// The content of a claim file.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    checkpoint: String,
    partitions: Partitions,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    partition_by: String,
}

/// The exclusive claim of a stream to write the rows of its partitions to a directory. It persists across restarts.
#[derive(Debug)]
pub struct PartitionClaim {
    directory: Location,
    stream_id: String,
    claim: Claim,
    _running_lock: Option<File>,
}

impl PartitionClaim {
    /// Claims `partitions` for the stream of `checkpoint`. Call it before [`PartWriter::open`](super::PartWriter::open).
    pub fn acquire(
        directory: &Path,
        stream_id: &str,
        checkpoint: &Path,
        partitioning: &Partitioning,
        partitions: impl IntoIterator<Item = (String, i32)>,
    ) -> Result<Self> {
        let directory = super::open_directory(directory)?;
        let _directory_lock = lock_directory(&directory)?;
        let paths = list_data_files(&directory)?;
        check_foreign_files(&directory, &paths, stream_id, Sharing::WithClaimedStreams)?;
        check_layout(&directory, &paths, &partitioning.to_string())?;
        let running_lock = match try_lock_stream(&directory, stream_id) {
            Err(TryLockError::WouldBlock) => {
                let reason = "a copy of this checkpoint is writing to this directory; stop that process first";
                return Err(FileError::new(&directory.to_string(), reason));
            }
            result => directory.add_name(result.map_err(io::Error::from))?,
        };
        let claim = Claim {
            checkpoint: Location::parse(checkpoint, "checkpoint")?.canonicalize()?.to_string(),
            partitions: read_claim(&directory, stream_id)?.map_or_default(|stored| stored.partitions),
            partition_by: partitioning.to_string(),
        };
        let mut claim = Self { directory, stream_id: stream_id.to_owned(), claim, _running_lock: running_lock };
        if let Err(error) = claim.store(partitions.into_iter().collect()) {
            let _ = get_stream_file(&claim.directory, stream_id, "lock")?.delete();
            return Err(error);
        }
        Ok(claim)
    }

    /// Also claims those of `partitions` that are new. Call it before their rows are written.
    pub fn extend(&mut self, partitions: impl IntoIterator<Item = (String, i32)>) -> Result<()> {
        let added: Partitions = partitions.into_iter().filter(|entry| !self.claim.partitions.contains(entry)).collect();
        if added.is_empty() {
            return Ok(());
        }
        let _directory_lock = lock_directory(&self.directory)?;
        self.store(added)
    }

    /// Adds `added` to the claim file, unless another stream owns one of them. The caller holds the directory lock.
    fn store(&mut self, mut added: Partitions) -> Result<()> {
        self.check_unclaimed(&added)?;
        added.extend(self.claim.partitions.iter().cloned());
        let extended = Claim { partitions: added, ..self.claim.clone() };
        self.write_claim(&extended)?;
        if self.directory.as_local().is_none()
            && let Err(error) = self.check_unclaimed(&extended.partitions)
        {
            let _ = self.write_claim(&self.claim);
            return Err(error);
        }
        self.claim = extended;
        Ok(())
    }

    fn write_claim(&self, claim: &Claim) -> Result<()> {
        let file = get_stream_file(&self.directory, &self.stream_id, "claim")?;
        let json = serde_json::to_string(claim).in_file(&file.to_string())?;
        Output::create(&file.to_path())?.write_text(&format!("{json}\n"))?;
        self.directory.join(CLAIMS)?.sync()?;
        self.directory.sync()
    }

    /// Fails if another stream has claimed one of `partitions`, and deletes the claims that are abandoned.
    fn check_unclaimed(&self, partitions: &Partitions) -> Result<()> {
        for file_name in self.directory.join(CLAIMS)?.list_files()? {
            let Some(owner) = file_name.strip_suffix(".claim").filter(|&owner| owner != self.stream_id) else {
                continue;
            };
            let Some(other) = read_claim(&self.directory, owner)? else { continue };
            let Some((topic, index)) = other.partitions.intersection(partitions).next() else { continue };
            if !self.is_abandoned(owner, &other.checkpoint)? {
                let partition = if *index < 0 { String::new() } else { format!(" partition {index}") };
                let reason = format!(
                    "topic `{topic}`{partition} is written here by another checkpoint (`{}`, stream {owner}), so its rows would be repeated; resume that checkpoint, or specify a different directory",
                    other.checkpoint
                );
                return Err(FileError::new(&self.directory.to_string(), reason));
            }
            for extension in ["claim", "lock"] {
                get_stream_file(&self.directory, owner, extension)?.delete()?;
            }
        }
        Ok(())
    }

    /// Returns true if the stream is not running, and both its checkpoint and its files have been deleted.
    fn is_abandoned(&self, stream_id: &str, checkpoint: &str) -> Result<bool> {
        let has_checkpoint = match Location::parse(checkpoint.as_ref(), "the checkpoint of a claim")? {
            _ if checkpoint == self.claim.checkpoint => false,
            // The stream of an object directory may be running on another machine.
            Location::Local(path) => {
                self.directory.as_local().is_none() || self.directory.add_name(path.try_exists())?
            }
            object @ Location::Object(_) => object.join(CHECKPOINT_FILE)?.read()?.is_some(),
        };
        let is_owner = |path: &String| parse_file_name(path).is_some_and(|(_, owner)| owner == stream_id);
        Ok(!has_checkpoint
            && !list_data_files(&self.directory)?.iter().any(is_owner)
            && try_lock_stream(&self.directory, stream_id).is_ok())
    }
}

/// Whether a directory may contain the files of other streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Exclusive,
    WithClaimedStreams,
}

/// Rejects a file among `paths` that is of another stream whose partitions may overlap with those of `stream_id`.
pub(super) fn check_foreign_files(
    directory: &Location,
    paths: &[String],
    stream_id: &str,
    sharing: Sharing,
) -> Result<()> {
    let mut accepted = BTreeSet::from([stream_id]);
    for path in paths {
        if let Some((_, owner)) = parse_file_name(path)
            && accepted.insert(owner)
            && (sharing == Sharing::Exclusive || !has_claim(directory, owner)?)
        {
            return Err(super::create_unknown_file_error(directory, path));
        }
    }
    Ok(())
}

/// Readers reject or misread a directory whose files are partitioned in different ways.
fn check_layout(directory: &Location, paths: &[String], partition_by: &str) -> Result<()> {
    let published = paths.iter().filter(|path| !path.starts_with(STAGING));
    let owners: BTreeSet<_> = published.filter_map(|path| Some(parse_file_name(path)?.1)).collect();
    for owner in owners {
        let existing = read_claim(directory, owner)?.map_or_default(|claim| claim.partition_by);
        if existing != partition_by {
            let reason = format!("its files have `partitionBy={existing}`; set that, or specify a different directory");
            return Err(FileError::new(&directory.to_string(), reason));
        }
    }
    Ok(())
}

pub(super) fn has_claim(directory: &Location, stream_id: &str) -> Result<bool> {
    Ok(get_stream_file(directory, stream_id, "claim")?.read()?.is_some())
}

/// Blocks until no other stream is changing a local directory. Closing the file releases the lock.
pub(super) fn lock_directory(directory: &Location) -> Result<Option<File>> {
    let lock = |path: &Path| {
        fs::create_dir_all(path.join(CLAIMS))?;
        let file = open_lock_file(path.join(CLAIMS).join("directory.lock"))?;
        file.lock().map(|()| file)
    };
    directory.add_name(directory.as_local().map(lock).transpose())
}

fn try_lock_stream(directory: &Location, stream_id: &str) -> Result<Option<File>, TryLockError> {
    let Some(path) = directory.as_local() else { return Ok(None) };
    let file = open_lock_file(path.join(CLAIMS).join(format!("{stream_id}.lock"))).map_err(TryLockError::Error)?;
    file.try_lock().map(|()| Some(file))
}

fn open_lock_file(path: PathBuf) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

fn get_stream_file(directory: &Location, stream_id: &str, extension: &str) -> Result<Location> {
    directory.join(&format!("{CLAIMS}/{stream_id}.{extension}"))
}

/// Returns relative paths. Staged files are listed first, so that one that is published meanwhile is not missed.
pub(super) fn list_data_files(directory: &Location) -> Result<Vec<String>> {
    let mut paths: Vec<_> =
        directory.join(STAGING)?.list_files()?.iter().map(|name| format!("{STAGING}/{name}")).collect();
    // As on a disk, other prefixes in the bucket are not part of the directory.
    let is_data_file = |path: &String| path.split_once('/').is_none_or(|(first, _)| first.contains('='));
    paths.extend(directory.list_files()?.into_iter().filter(is_data_file));
    Ok(paths)
}

fn read_claim(directory: &Location, stream_id: &str) -> Result<Option<Claim>> {
    let file = get_stream_file(directory, stream_id, "claim")?;
    let claim = file.read()?.map(|json| serde_json::from_slice(&json)).transpose();
    claim.map_err(|error| format!("cannot read the partition claim: {error}")).in_file(&file.to_string())
}
