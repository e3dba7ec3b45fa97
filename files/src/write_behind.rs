//! Writes and syncs a large file on another thread, so that the encoder does not wait for the disk.

use std::{
    fs::File,
    io::{self, Write},
    mem,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

/// A smaller file is not worth a thread.
const DIRECT_BYTES: usize = 4 << 20;
const CHUNK_BYTES: usize = 1 << 20;
const MAX_QUEUED_CHUNKS: usize = 32;
/// An idle thread syncs once this much is unsynced, which shortens the last sync.
const SYNC_BYTES: usize = 8 << 20;

type Worker = (mpsc::SyncSender<Vec<u8>>, JoinHandle<io::Result<()>>);

/// A write error is returned by a later write, or by the flush.
pub(crate) struct WriteBehind {
    file: Arc<File>,
    direct_byte_count: usize,
    chunk: Vec<u8>,
    worker: Option<Worker>,
    has_failed: bool,
}

impl WriteBehind {
    pub(crate) fn new(file: File) -> Self {
        Self { file: file.into(), direct_byte_count: 0, chunk: Vec::new(), worker: None, has_failed: false }
    }

    fn send_chunk(&mut self) -> io::Result<()> {
        let worker = self.worker.take().map_or_else(|| start_worker(self.file.clone()), Ok)?;
        let (sender, _) = self.worker.insert(worker);
        sender.send(mem::take(&mut self.chunk)).or_else(|_| self.join_worker())
    }

    fn join_worker(&mut self) -> io::Result<()> {
        let Some((sender, thread)) = self.worker.take() else { return Ok(()) };
        drop(sender);
        let result =
            thread.join().unwrap_or_else(|_| Err(io::Error::other("the thread that writes the file panicked")));
        result.inspect_err(|_| self.has_failed = true)
    }

    /// The queued chunks are lost in a failure, so the file must never look complete afterwards.
    fn check_not_failed(&self) -> io::Result<()> {
        if self.has_failed { Err(io::Error::other("an earlier write failed")) } else { Ok(()) }
    }
}

fn start_worker(file: Arc<File>) -> io::Result<Worker> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_CHUNKS);
    let builder = thread::Builder::new().name("colstream-disk".into());
    Ok((sender, builder.spawn(move || write_chunks(&file, &receiver))?))
}

fn write_chunks(mut file: &File, receiver: &mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    let mut unsynced_byte_count = 0;
    while let Ok(first) = receiver.recv() {
        for chunk in [first].into_iter().chain(receiver.try_iter()) {
            file.write_all(&chunk)?;
            unsynced_byte_count += chunk.len();
        }
        if unsynced_byte_count >= SYNC_BYTES {
            file.sync_data()?;
            unsynced_byte_count = 0;
        }
    }
    Ok(())
}

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.direct_byte_count < DIRECT_BYTES {
            return self.file.write(bytes).inspect(|count| self.direct_byte_count += count);
        }
        self.check_not_failed()?;
        if self.chunk.len() == CHUNK_BYTES {
            self.send_chunk()?;
        }
        let free_byte_count = CHUNK_BYTES - self.chunk.len();
        self.chunk.reserve_exact(free_byte_count);
        self.chunk.write(&bytes[..bytes.len().min(free_byte_count)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.check_not_failed()?;
        if !self.chunk.is_empty() {
            self.send_chunk()?;
        }
        self.join_worker()
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, io::Write};

    use super::{DIRECT_BYTES, WriteBehind};

    #[test]
    fn bytes_keep_their_order_across_chunks_and_flushes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let expected: Vec<u8> = (0..5_000_000_u32).flat_map(u32::to_le_bytes).collect();
        let mut writer = WriteBehind::new(file.reopen().unwrap());
        for part in expected.chunks(7_000_001) {
            part.chunks(300_007).for_each(|bytes| writer.write_all(bytes).unwrap());
            writer.flush().unwrap();
        }
        assert!(std::fs::read(file.path()).unwrap() == expected);
    }

    #[test]
    fn a_failed_write_fails_every_later_flush() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = WriteBehind::new(File::open(file.path()).unwrap());
        writer.direct_byte_count = DIRECT_BYTES;
        writer.write_all(b"lost").unwrap();
        assert!(writer.flush().unwrap_err().raw_os_error().is_some());
        assert!(writer.flush().is_err());
    }
}
