//! A hash index optimized for short names, used for JSON keys and enum symbols.

use foldhash::HashMap;

/// The maximum length of a name that is stored inline in its hash key.
const MAX_INLINE_LEN: usize = 15;

pub(crate) struct NameIndex {
    /// Open addressing. A key is the name's bytes and its length plus one, so zero marks a free slot.
    slots: Vec<(u128, u32)>,
    shift: u32,
    long: HashMap<Vec<u8>, u32>,
}

/// `PREFIX_MASKS[n]` selects the first `n` bytes.
pub(crate) const PREFIX_MASKS: [u128; 17] = {
    let mut masks = [0; 17];
    let mut len = 1;
    while len <= 16 {
        masks[len] = u128::MAX >> (128 - 8 * len);
        len += 1;
    }
    masks
};

/// Returns the first 16 bytes, zero-padded.
#[inline(always)]
pub(crate) fn load_prefix(bytes: &[u8]) -> u128 {
    #[cold]
    fn padded(bytes: &[u8]) -> u128 {
        bytes.iter().rfold(0, |head, &byte| head << 8 | u128::from(byte))
    }
    bytes.first_chunk().map_or_else(|| padded(bytes), |head| u128::from_le_bytes(*head))
}

#[inline(always)]
fn pack_key(source: &[u8], len: usize) -> u128 {
    (load_prefix(source) & PREFIX_MASKS[len]) | (len as u128 + 1) << 120
}

impl NameIndex {
    /// If a name is duplicated, its first index is used.
    pub(crate) fn new<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> Self {
        // A low load factor makes the first probe nearly always final, which helps branch prediction.
        let size = (names.len() * if names.len() < 64 { 16 } else { 4 }).next_power_of_two().max(2);
        let mut index = Self { slots: vec![(0, 0); size], shift: 64 - size.ilog2(), long: HashMap::default() };
        for (name, number) in names.map(str::as_bytes).zip(0..) {
            if name.len() > MAX_INLINE_LEN {
                index.long.entry(name.to_vec()).or_insert(number);
            } else if let (slot, None) = index.probe(pack_key(name, name.len())) {
                index.slots[slot] = (pack_key(name, name.len()), number);
            }
        }
        index
    }

    /// Returns the index of `source[..len]`. It is fastest if `source` extends past `len`.
    #[inline(always)]
    pub(crate) fn find(&self, source: &[u8], len: usize) -> Option<u32> {
        if len > MAX_INLINE_LEN { self.long.get(&source[..len]).copied() } else { self.probe(pack_key(source, len)).1 }
    }

    #[inline(always)]
    fn probe(&self, key: u128) -> (usize, Option<u32>) {
        let hash = key as u64 ^ ((key >> 64) as u64).rotate_left(23);
        let mut slot = (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize;
        loop {
            match self.slots[slot] {
                (found, number) if found == key => return (slot, Some(number)),
                (0, _) => return (slot, None),
                _ => slot = (slot + 1) & (self.slots.len() - 1),
            }
        }
    }
}
