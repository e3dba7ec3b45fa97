//! Predicts the bytes between two values of an object: the comma, whitespace, key and colon.

use crate::raw::equal_bytes;

/// The field index of a prediction that ends the object.
pub(super) const END: usize = usize::MAX;

const WIDTH: usize = 32;

/// The bytes that followed a position in the previous object, and the field whose value came next.
pub(super) struct KeyPrediction {
    head: [u8; WIDTH],
    /// One bit for each significant byte of `head`. With bit `WIDTH` set, the prediction never matches.
    mask: u64,
    /// The bytes beyond `head`.
    tail: Vec<u8>,
    pub(super) len: usize,
    pub(super) field: usize,
}

impl Default for KeyPrediction {
    fn default() -> Self {
        Self { head: [0; WIDTH], mask: 1 << WIDTH, tail: Vec::new(), len: 0, field: END }
    }
}

impl KeyPrediction {
    #[inline(always)]
    pub(super) fn matches(&self, bytes: &[u8], position: usize) -> bool {
        let Some((head, rest)) = bytes.get(position..).and_then(<[u8]>::split_first_chunk) else { return false };
        self.mask & !u64::from(equal_bytes(head, &self.head)) == 0
            && (self.len <= WIDTH || rest.starts_with(&self.tail))
    }

    /// Predicts `text[..len]`, followed by the value of `field`.
    #[inline]
    pub(super) fn update(&mut self, text: &[u8], len: usize, field: usize) {
        let Some(head) = text.first_chunk().filter(|_| len < 8 * WIDTH) else { return };
        (self.head, self.mask, self.len, self.field) = (*head, (1 << len.min(WIDTH)) - 1, len, field);
        if len > WIDTH {
            text[WIDTH..len].clone_into(&mut self.tail);
        }
    }
}
