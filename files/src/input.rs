//! Input files and standard input, with read progress.

use std::{
    fs::File,
    io::{self, BufReader, Cursor, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Result, error::InFile, pipe::Pipe, storage::Location, temporary::TemporaryFile};

/// A readable file, or standard input if the path is `-`.
pub struct Input {
    path: PathBuf,
    name: String,
    /// The first bytes, read ahead for format detection.
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read + Send>,
    progress: Progress,
    pub(crate) pipe: Pipe,
    /// The local copy of an object, since type inference and Parquet read a file more than once.
    download: Option<Arc<TemporaryFile>>,
}

/// Replays a live input from its first byte.
pub(crate) struct Rewinder {
    path: PathBuf,
    pub(crate) name: String,
    pub(crate) pipe: Pipe,
}

impl Rewinder {
    /// Returns `None` if the input is not live, or has exceeded the replay buffer.
    pub(crate) fn rewind(&self) -> Option<Input> {
        Input::from_reader(&self.path, Box::new(self.pipe.replay()?), None, self.pipe.clone()).ok()
    }
}

/// The magic numbers that are longer than one byte.
const MAGIC_PREFIXES: [&[u8]; 5] = [b"ARROW1", b"PAR1\x15", b"Obj\x01", &[0xff; 4], b"\xef\xbb\xbf"];
const HEAD_BYTES: usize = 6;

fn display_name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

/// A shared counter of the bytes read from an [`Input`].
#[derive(Debug, Clone, Default)]
pub struct Progress {
    bytes_read: Arc<AtomicU64>,
    total_bytes: Option<u64>,
}

impl Progress {
    /// Returns the number of bytes read so far.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// Returns the file size, or `None` if the input is not a regular file.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }
}

impl Input {
    /// Opens `path` and reads its first bytes for format detection.
    pub fn open(path: &Path) -> Result<Self> {
        if let Location::Object(object) = Location::parse(path, "input file")? {
            let url = object.to_url();
            let download = TemporaryFile::create_private().in_file(&url)?;
            object.download(&download.file).in_file(&url)?;
            return Self::open_download(url.as_ref(), download.into());
        }
        if path == "-" {
            return Self::from_reader(path, Box::new(io::stdin()), None, Pipe::default());
        }
        let file = File::open(path).in_file(&display_name(path))?;
        let total_bytes = file.metadata().ok().filter(std::fs::Metadata::is_file).map(|metadata| metadata.len());
        Self::from_reader(path, Box::new(file), total_bytes, Pipe::default())
    }

    fn open_download(url: &Path, download: Arc<TemporaryFile>) -> Result<Self> {
        let input = Self::open(download.path())?;
        Ok(Self { path: url.to_owned(), name: display_name(url), download: Some(download), ..input })
    }

    /// Like [`Self::open`], but a pipe or a terminal yields its rows as they arrive.
    /// Read it through [`LiveBatches`](crate::LiveBatches).
    ///
    /// Setting `stop` ends such an input after the data that is already available.
    pub fn open_live(path: &Path, stop: Arc<AtomicBool>) -> Result<Self> {
        if Location::parse(path, "input file")?.as_local().is_none() {
            return Self::open(path);
        }
        let file =
            if path == "-" { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) };
        let file = file.in_file(&display_name(path))?;
        if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            return Self::open(path);
        }
        let pipe = Pipe::new(file, stop);
        Self::from_reader(path, Box::new(pipe.clone()), None, pipe)
    }

    fn from_reader(path: &Path, mut rest: Box<dyn Read + Send>, total_bytes: Option<u64>, pipe: Pipe) -> Result<Self> {
        let name = display_name(path);
        let mut head = Vec::new();
        loop {
            // The first row may be shorter than `HEAD_BYTES`, and must not be delayed until the second arrives.
            pipe.set_pausable(true);
            let is_complete = crate::messages::fill_buffer(&mut rest, &mut head, HEAD_BYTES).in_file(&name)?;
            pipe.set_pausable(false);
            let may_be_magic = MAGIC_PREFIXES.iter().any(|magic| magic.starts_with(&head));
            if is_complete || !may_be_magic || !pipe.resume() {
                break;
            }
        }
        let progress = Progress { total_bytes, ..Progress::default() };
        Ok(Self { path: path.to_owned(), name, head: Cursor::new(head), rest, progress, pipe, download: None })
    }

    /// Returns true for a pipe or a terminal that was opened by [`Self::open_live`].
    pub fn is_live(&self) -> bool {
        self.pipe.is_live()
    }

    pub(crate) fn rewinder(&self) -> Rewinder {
        Rewinder { path: self.path.clone(), name: self.name.clone(), pipe: self.pipe.clone() }
    }

    /// Returns the name used in error messages: the path, or `standard input`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns a handle that reports the read progress.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Returns true if the file extension is `.jsonl` or `.ndjson`.
    pub fn is_json_lines(&self) -> bool {
        has_json_lines_extension(&self.path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// Opens the same file again, or returns `None` if the input is not a regular file.
    pub(crate) fn reopen(&self) -> Option<Result<Self>> {
        match &self.download {
            Some(download) => Some(Self::open_download(&self.path, download.clone())),
            None => self.progress.total_bytes.map(|_| Self::open(&self.path)),
        }
    }

    /// Returns a seekable file with the input's content. A pipe is copied to a temporary file.
    pub(crate) fn into_file(mut self) -> io::Result<File> {
        if self.progress.total_bytes.is_some() {
            return File::open(self.download.as_ref().map_or(self.path.as_path(), |download| download.path()));
        }
        let mut file = tempfile::tempfile()?;
        io::copy(&mut self, &mut file)?;
        file.rewind().map(|()| file)
    }

    /// Transcodes to UTF-8 and strips the byte order mark. Invalid UTF-8 passes through, for the parser to reject.
    pub(crate) fn into_text(self) -> impl Read + Send + use<> {
        // The UTF-16 decoder would treat a pause as the end of the input.
        let is_utf16 = matches!(self.head(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        self.pipe.set_pausable(!is_utf16);
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(BufReader::new(self))
    }

    pub(crate) fn read_text(self) -> Result<String> {
        let name = self.name.clone();
        io::read_to_string(self.into_text()).in_file(&name)
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (&mut self.head).chain(&mut self.rest).read(buffer)?;
        self.progress.bytes_read.fetch_add(len as u64, Ordering::Relaxed);
        Ok(len)
    }
}

pub(crate) fn get_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Returns true if the extension of `path` is `.jsonl` or `.ndjson`.
pub fn has_json_lines_extension(path: &Path) -> bool {
    matches!(get_extension(path).as_str(), "jsonl" | "ndjson")
}

/// Reads the key-value pairs of a UTF-8 Java properties file.
pub fn read_properties(path: &Path) -> Result<Vec<(String, String)>> {
    let input = Input::open(path)?;
    let name = input.name.clone();
    let mut pairs = Vec::new();
    let mut lines = java_properties::PropertiesIter::new_with_encoding(input.into_text(), encoding_rs::UTF_8);
    // The parser's error is discarded because it can quote the line, which may contain a secret.
    let read = lines.read_into(|name, value| pairs.push((name, value)));
    read.map_err(|error| format!("line {} is not `name=value`", error.line_number().unwrap_or(0))).in_file(&name)?;
    Ok(pairs)
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Input").field("name", &self.name).field("progress", &self.progress).finish_non_exhaustive()
    }
}
