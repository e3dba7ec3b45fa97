//! The files of a transaction between its prepare and its commit.
//!
//! One local file is staged as `NAME.staged`, and its token ends in `NAME`. Any other transaction has a manifest of staged
//! and final paths, whose name ends the token. That name is unique, so a fenced writer cannot replace its successor's files.

use colstream_engine::generate_id;

use crate::{Result, error::InFile, parallel, storage::Location};

pub(super) const STAGING: &str = ".staging";
const MANIFEST_EXTENSION: &str = ".manifest";
/// Moving a file mostly waits for the disk or the network.
const PUBLISH_THREAD_COUNT: usize = 8;

/// The names of one transaction.
#[derive(Debug)]
pub(super) struct Staging {
    /// What its commit token ends in.
    pub(super) name: String,
}

impl Staging {
    pub(super) fn for_local_file(file_name: String) -> Self {
        Self { name: file_name }
    }

    pub(super) fn with_manifest(file_name: &str) -> Self {
        Self { name: format!("{file_name}.{}{MANIFEST_EXTENSION}", generate_id()) }
    }

    /// Returns the relative path of its file number `index`. Its extension keeps globs for published files from matching it.
    pub(super) fn get_staged_path(&self, index: usize) -> String {
        match self.name.strip_suffix(MANIFEST_EXTENSION) {
            Some(stem) => format!("{STAGING}/{stem}.{index}.staged"),
            None => format!("{STAGING}/{}.staged", self.name),
        }
    }

    fn get_manifest(&self, directory: &Location) -> Result<Option<Location>> {
        self.name.ends_with(MANIFEST_EXTENSION).then(|| directory.join(&format!("{STAGING}/{}", self.name))).transpose()
    }

    /// Makes the staged files durable. `paths` has the final relative path of each.
    pub(super) fn prepare(&self, directory: &Location, paths: &[String]) -> Result<()> {
        if let Some(manifest) = self.get_manifest(directory)? {
            manifest.create_output()?.write_text(&serde_json::Value::from(paths).to_string())?;
        }
        directory.join(STAGING)?.sync()?;
        directory.sync()
    }

    /// Moves the staged files that remain to their final paths.
    pub(super) fn publish(&self, directory: &Location) -> Result<()> {
        let manifest = self.get_manifest(directory)?;
        let paths: Vec<String> = match &manifest {
            Some(manifest) => {
                let Some(json) = manifest.read()? else { return Ok(()) };
                serde_json::from_slice(&json).in_file(&manifest.to_string())?
            }
            None => vec![self.name.clone()],
        };
        parallel::try_for_each(paths.iter().enumerate(), PUBLISH_THREAD_COUNT, |(index, path)| {
            if directory.move_file(&self.get_staged_path(index), path)? {
                tracing::info!("committed {directory}/{path}");
            }
            Ok(())
        })?;
        manifest.as_ref().map_or(Ok(()), Location::delete)
    }
}
