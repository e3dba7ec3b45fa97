//! Sorts the messages of a tile by schema version, for formats whose versions cannot share column loops.
//!
//! Each change of version would cost a pass over all columns. Rows are therefore decoded version by version, and the
//! batch restores their order on flush.

use super::Body;

/// Restoring the order copies the batch, which is not worthwhile for a short burst of mixed versions.
const MIXED_TILES_BEFORE_SORTING: u8 = 3;
/// A tile is mixed if its average run of one version is shorter than this.
const SHORT_RUN: usize = 12;

#[derive(Default)]
pub(super) struct Grouping {
    mixed_tiles: u8,
    /// The sorted index of each body. Empty if the last tile was not sorted.
    permutation: Vec<u32>,
    starts: Vec<u32>,
    sorted: Vec<Body>,
}

impl Grouping {
    pub(super) fn is_sorting(&self) -> bool {
        self.mixed_tiles >= MIXED_TILES_BEFORE_SORTING
    }

    pub(super) fn permutation(&self) -> &[u32] {
        &self.permutation
    }

    /// Sorts `bodies` if enough consecutive tiles were mixed. `versions` is the number of schema versions.
    pub(super) fn sort(&mut self, bodies: &mut Vec<Body>, versions: usize) {
        let changes = bodies.windows(2).filter(|pair| pair[0].version != pair[1].version).count();
        self.mixed_tiles = if changes * SHORT_RUN > bodies.len() { self.mixed_tiles.saturating_add(1) } else { 0 };
        self.permutation.clear();
        if !self.is_sorting() {
            return;
        }
        self.starts.clear();
        self.starts.resize(versions, 0);
        bodies.iter().for_each(|body| self.starts[body.version as usize] += 1);
        self.starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        self.sorted.clone_from(bodies);
        for &body in &*bodies {
            let next = &mut self.starts[body.version as usize];
            self.sorted[*next as usize] = body;
            self.permutation.push(*next);
            *next += 1;
        }
        std::mem::swap(bodies, &mut self.sorted);
    }
}
