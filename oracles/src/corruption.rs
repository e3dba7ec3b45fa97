//! Corrupts valid messages, as directed by fuzzer input or a seed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fastrand::Rng;

/// A list of byte edits to apply to messages.
#[derive(Debug)]
pub struct Corruption(Vec<u8>);

impl Corruption {
    /// Decodes edits of four bytes each: message index, byte offset, kind of edit and operand.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    /// Creates `edit_count` random edits.
    pub fn random(seed: u64, edit_count: usize) -> Self {
        Self(crate::random::bytes(&mut Rng::with_seed(seed), 4 * edit_count))
    }

    /// Applies the edits, and returns for each message whether it is unmodified.
    pub(crate) fn apply(&self, messages: &mut [Vec<u8>]) -> Vec<bool> {
        let mut intact = vec![true; messages.len()];
        for &[message_index, offset, kind, byte] in self.0.as_chunks().0 {
            let index = usize::from(message_index) % messages.len();
            let message = &mut messages[index];
            let offset = (usize::from(offset) | usize::from(kind >> 3) << 8) % (message.len() + 1);
            match kind & 7 {
                _ if offset == message.len() => message.push(byte),
                0 => message.truncate(offset),
                1 => drop(message.remove(offset)),
                2 | 3 => message.insert(offset, byte),
                4 => message[offset] ^= 1 << (byte & 7),
                _ => message[offset] = byte,
            }
            intact[index] = false;
        }
        intact
    }
}

/// Splits fuzzer input into a seed, a message count and edits.
pub fn split_input(data: &[u8]) -> (u64, usize, Corruption) {
    let (head, edits) = data.split_first_chunk::<5>().unwrap_or((&[0; 5], &[]));
    (
        u32::from_le_bytes([head[0], head[1], head[2], head[3]]).into(),
        1 + usize::from(head[4] % 12),
        Corruption::from_bytes(edits),
    )
}

/// Returns true for one in 128 fuzzer inputs, on which a target also runs its slow comparison with a reference library.
pub fn is_sampled(data: &[u8]) -> bool {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(data).is_multiple_of(128)
}
