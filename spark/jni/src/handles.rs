//! The objects that Java holds. A handle is a key and not a pointer, so using a closed one is only an error.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use arrow_array::{Array, StructArray, ffi::FFI_ArrowArray};
use colstream::{Result, Stop};
use colstream_engine::bail;
use colstream_spark::{Query, RowWriter, TaskReader};
use parking_lot::Mutex;

use crate::source_pool::PooledSource;

pub(crate) static READERS: Handles<Reader> = Handles::new();
pub(crate) static WRITERS: Handles<Writer> = Handles::new();
pub(crate) static QUERIES: Handles<Query> = Handles::new();

static NEXT_HANDLE: AtomicI64 = AtomicI64::new(1);

pub(crate) struct Handles<T>(Mutex<BTreeMap<i64, Arc<Mutex<T>>>>);

impl<T> Handles<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub(crate) fn insert(&self, object: T) -> i64 {
        let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
        self.0.lock().insert(handle, Arc::new(object.into()));
        handle
    }

    pub(crate) fn get(&self, handle: i64) -> Result<Arc<Mutex<T>>> {
        let Some(object) = self.0.lock().get(&handle).cloned() else { bail!(Internal, "handle {handle} is closed") };
        Ok(object)
    }

    /// The caller drops the object, which may wait for its threads, without the lock.
    pub(crate) fn remove(&self, handle: i64) -> Option<Arc<Mutex<T>>> {
        self.0.lock().remove(&handle)
    }
}

pub(crate) struct Reader {
    pub(crate) batches: TaskReader,
    /// Java reads it until the next batch is requested or the reader is closed.
    exported: Option<Box<FFI_ArrowArray>>,
    /// It returns to the pool after `batches` has ended its threads.
    _source: PooledSource,
}

impl Reader {
    pub(crate) fn new(batches: TaskReader, source: PooledSource) -> Self {
        Self { batches, exported: None, _source: source }
    }

    /// Returns the address of the next batch as an `ArrowArray` struct, or 0 at the end.
    pub(crate) fn export_next_batch(&mut self) -> Result<i64> {
        let Some(batch) = self.batches.next().transpose()? else { return Ok(0) };
        let array = self.exported.insert(FFI_ArrowArray::new(&StructArray::from(batch).into_data()).into());
        Ok((std::ptr::from_ref(&**array).expose_provenance() as u64).cast_signed())
    }
}

pub(crate) struct Writer {
    pub(crate) writer: RowWriter,
    pub(crate) stop: Stop,
}

impl Drop for Writer {
    /// The rows of a task that did not commit need not be flushed.
    fn drop(&mut self) {
        self.stop.set();
    }
}
