//! Keeps idle sources, so that the next task with the same options reuses their connections and schemas.

use std::{
    thread,
    time::{Duration, Instant},
};

use colstream::{Result, Source};
use parking_lot::Mutex;

use crate::config::Config;

/// More than an executor has task slots.
const MAX_IDLE_SOURCES: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
const EVICTION_INTERVAL: Duration = Duration::from_secs(5);

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), is_evicting: false });

struct Pool {
    /// Oldest first.
    idle: Vec<IdleSource>,
    is_evicting: bool,
}

struct IdleSource {
    config: Config,
    source: Source,
    released_at: Instant,
}

/// A source that one task uses alone, so that tasks do not share its few I/O threads. Dropping it returns it to the pool.
pub(crate) struct PooledSource {
    config: Config,
    pub(crate) source: Source,
}

impl PooledSource {
    pub(crate) fn acquire(config: Config) -> Result<Self> {
        let mut pool = POOL.lock();
        let idle = pool.idle.iter().rposition(|idle| idle.config == config).map(|index| pool.idle.remove(index));
        drop(pool);
        let source = match idle {
            Some(idle) => idle.source,
            None => config.open_source()?,
        };
        Ok(Self { config, source })
    }
}

impl Drop for PooledSource {
    fn drop(&mut self) {
        if self.config.depends_on_time() || thread::panicking() {
            return;
        }
        let idle = IdleSource { config: self.config.clone(), source: self.source.clone(), released_at: Instant::now() };
        let mut pool = POOL.lock();
        pool.idle.push(idle);
        let evicted = (pool.idle.len() > MAX_IDLE_SOURCES).then(|| pool.idle.remove(0));
        if !pool.is_evicting {
            pool.is_evicting = thread::Builder::new().name("colstream-pool".to_owned()).spawn(evict_sources).is_ok();
        }
        // Closing a source waits for its threads, so it happens without the lock.
        drop(pool);
        drop(evicted);
    }
}

/// Closes the sources that have been idle for [`IDLE_TIMEOUT`], until the pool is empty.
fn evict_sources() {
    loop {
        thread::sleep(EVICTION_INTERVAL);
        let mut pool = POOL.lock();
        let evicted: Vec<_> = pool.idle.extract_if(.., |idle| idle.released_at.elapsed() >= IDLE_TIMEOUT).collect();
        let is_empty = pool.idle.is_empty();
        pool.is_evicting = !is_empty;
        drop(pool);
        drop(evicted);
        if is_empty {
            return;
        }
    }
}
