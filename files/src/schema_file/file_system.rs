//! Reads the files that a schema imports.

use std::{
    collections::{HashSet, VecDeque},
    fs, io,
    path::{Path, PathBuf},
};

use colstream_schema::imports::FileSystem;

use crate::Input;

/// A larger file is data, so a search by content skips it.
const MAX_LISTED_FILE_BYTES: u64 = 8 << 20;
const MAX_FILE_BYTES: u64 = 64 << 20;

pub(super) struct LocalFileSystem;

impl FileSystem for LocalFileSystem {
    fn read_file(&self, path: &Path) -> Option<io::Result<String>> {
        // Reading a pipe or a device may never end.
        if fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len() > MAX_FILE_BYTES {
            return Some(Err(io::Error::other(format!("the file exceeds the limit of {MAX_FILE_BYTES} bytes"))));
        }
        Some(Input::open(path).map_err(io::Error::other).and_then(|input| io::read_to_string(input.into_text())))
    }

    /// Follows symbolic links, and skips hidden and unreadable entries.
    fn list_files(&self, directory: &Path, max_depth: usize) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut visited = HashSet::new();
        let mut pending = VecDeque::from([(directory.to_owned(), 1)]);
        while let Some((directory, depth)) = pending.pop_front() {
            if !visited.insert(resolve_path(&directory)) {
                continue;
            }
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
                match fs::metadata(entry.path()) {
                    Ok(metadata) if metadata.is_dir() && depth < max_depth => {
                        pending.push_back((entry.path(), depth + 1))
                    }
                    Ok(metadata) if metadata.is_file() && metadata.len() <= MAX_LISTED_FILE_BYTES => {
                        files.push(entry.path())
                    }
                    _ => {}
                }
            }
        }
        files.sort();
        files
    }
}

/// Returns the absolute path, without symbolic links or `..` if it exists.
pub(super) fn resolve_path(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.to_owned())
}

/// Resolves only the directory of the file at `path`, so that the imports of a symbolic link are beside the link.
pub(super) fn resolve_directory(path: &Path) -> PathBuf {
    let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
    resolve_path(directory).join(path.file_name().unwrap_or_default())
}
