//! Maps the encoded message indexes of a Protobuf file to versions.

/// The limit on cached encodings, since a varint has many.
const MAX_NESTED_ENTRIES: usize = 256;

/// The message indexes that messages have used with one schema id.
pub(super) struct IndexCache {
    /// The version for each top-level type, by its encoded index, so that interleaved types cause no branch.
    top_level: [Option<u32>; 128],
    nested: Vec<(Vec<u8>, u32)>,
}

impl Default for IndexCache {
    fn default() -> Self {
        Self { top_level: [None; 128], nested: Vec::new() }
    }
}

impl IndexCache {
    pub(super) fn insert(&mut self, indexes: &[u8], version: u32) {
        match *indexes {
            [0] => self.top_level[0] = Some(version),
            [2, index @ ..128] => self.top_level[usize::from(index)] = Some(version),
            _ if self.nested.len() < MAX_NESTED_ENTRIES && self.find(indexes).is_none() => {
                self.nested.push((indexes.to_vec(), version));
            }
            _ => {}
        }
    }

    /// Returns the version that the indexes at the start of `bytes` select, and their length.
    #[inline(always)]
    pub(super) fn find(&self, bytes: &[u8]) -> Option<(u32, usize)> {
        // The encoded count is 2 for one index. It is 0 for the first type, which has no index.
        let count = usize::from(*bytes.first()?);
        let index = usize::from(*bytes.get(count / 2)?);
        if count & !2 == 0 && index < self.top_level.len() {
            return Some((self.top_level[index]?, 1 + count / 2));
        }
        self.nested
            .iter()
            .find(|(indexes, _)| bytes.starts_with(indexes))
            .map(|(indexes, version)| (*version, indexes.len()))
    }
}
