//! The file operations of an output directory, on a local disk or in object storage.

mod checkpoint;
mod object;

use std::{
    fmt,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

pub use checkpoint::open_checkpoint_store;
use colstream_schema::check_local_path;
pub(crate) use object::Object;
pub use object::is_object_url;

use crate::{Output, Result, error::InFile};

/// Fails if `path` is a URL of an unsupported kind, without any request. The error calls it `description`.
pub fn check_location(path: &Path, description: &str) -> colstream_engine::Result<()> {
    let result = Location::parse(path, description);
    result
        .map(drop)
        .map_err(|error| colstream_engine::Error::from_source(colstream_engine::ErrorKind::InvalidOption, error))
}

/// A file or a directory.
#[derive(Debug, Clone)]
pub(crate) enum Location {
    Local(PathBuf),
    Object(Object),
}

impl Location {
    /// An error names `description` and not `path`, which may contain a credential.
    pub(crate) fn parse(path: &Path, description: &str) -> Result<Self> {
        if let Some(object) = Object::parse(path).in_file(description)? {
            return Ok(Self::Object(object));
        }
        check_local_path(path)
            .map_err(|error| format!("{error}, or an `s3://`, `gs://` or `az://` URL"))
            .in_file(description)?;
        Ok(Self::Local(path.to_owned()))
    }

    pub(crate) fn as_local(&self) -> Option<&Path> {
        if let Self::Local(path) = self { Some(path) } else { None }
    }

    /// Returns what [`Self::parse`] accepts.
    pub(crate) fn to_path(&self) -> PathBuf {
        match self {
            Self::Local(path) => path.clone(),
            Self::Object(object) => object.to_url().into(),
        }
    }

    pub(crate) fn canonicalize(&self) -> Result<Self> {
        match self {
            Self::Local(path) => Ok(Self::Local(self.add_name(path.canonicalize())?)),
            Self::Object(_) => Ok(self.clone()),
        }
    }

    pub(crate) fn join(&self, relative_path: &str) -> Result<Self> {
        match self {
            Self::Local(path) => Ok(Self::Local(path.join(relative_path))),
            Self::Object(object) => Ok(Self::Object(self.add_name(object.join(relative_path))?)),
        }
    }

    /// Returns `None` if the file does not exist.
    pub(crate) fn read(&self) -> Result<Option<Vec<u8>>> {
        self.add_name(match self {
            Self::Local(path) => ignore_not_found(fs::read(path)),
            Self::Object(object) => object.get().map(|found| Some(found?.0)),
        })
    }

    /// A local file's temporary name starts with its own.
    pub(crate) fn create_output(&self) -> Result<Output> {
        match self {
            Self::Local(path) => {
                Output::create_local(path, &format!("{}-", path.file_name().unwrap_or_default().display()))
            }
            Self::Object(object) => Output::create_object(object.clone()),
        }
    }

    /// Returns the relative paths of the files at any depth. A missing directory has none.
    pub(crate) fn list_files(&self) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        self.add_name(match self {
            Self::Local(directory) => add_file_paths(directory, "", &mut paths).map(|()| paths),
            Self::Object(object) => object.list(),
        })
    }

    /// Does nothing if the file does not exist.
    pub(crate) fn delete(&self) -> Result<()> {
        let result = match self {
            Self::Local(path) => fs::remove_file(path),
            Self::Object(object) => object.delete(),
        };
        self.add_name(ignore_not_found(result).map(drop))
    }

    /// Durably moves a file within this directory, and returns false if it does not exist.
    pub(crate) fn move_file(&self, from: &str, to: &str) -> Result<bool> {
        let result = match self {
            Self::Local(root) => move_local_file(root, from, to),
            Self::Object(root) => root.join(from).and_then(|object| object.rename(&root.join(to)?)),
        };
        Ok(self.add_name(ignore_not_found(result))?.is_some())
    }

    /// Makes the entries of a local directory durable.
    pub(crate) fn sync(&self) -> Result<()> {
        self.as_local().map_or(Ok(()), |directory| self.add_name(sync_directory(directory)))
    }

    pub(crate) fn add_name<T>(&self, result: io::Result<T>) -> Result<T> {
        result.or_else(|error| Err(error).in_file(&self.to_string()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_path().display().fmt(f)
    }
}

/// Only `name=value` directories are searched, so other trees in the directory cost nothing.
fn add_file_paths(directory: &Path, prefix: &str, paths: &mut Vec<String>) -> io::Result<()> {
    let Some(entries) = ignore_not_found(fs::read_dir(directory))? else { return Ok(()) };
    for entry in entries {
        let entry = entry?;
        let path = format!("{prefix}{}", entry.file_name().display());
        if !entry.file_type()?.is_dir() {
            paths.push(path);
        } else if path.contains('=') {
            add_file_paths(&entry.path(), &format!("{path}/"), paths)?;
        }
    }
    Ok(())
}

fn move_local_file(root: &Path, from: &str, to: &str) -> io::Result<()> {
    let source = root.join(from);
    fs::metadata(&source)?;
    let target = root.join(to);
    fs::create_dir_all(target.parent().unwrap_or(root))?;
    fs::rename(source, &target)?;
    target.ancestors().skip(1).take_while(|directory| directory.starts_with(root)).try_for_each(sync_directory)
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
