//! A padded buffer that supports branch-free wide loads at any position.

/// Content followed by [`Padded::PADDING`] bytes with unspecified values.
#[derive(Clone, Copy)]
pub(crate) struct Padded<'a> {
    /// At least `limit + WINDOW` long.
    bytes: &'a [u8],
    /// One more than the length of the content, so that a clamped position is past the end of every message.
    limit: u32,
}

const WINDOW: usize = 32;

impl<'a> Padded<'a> {
    pub(crate) const PADDING: usize = 160;

    /// Wraps `bytes[..len]`, copying it to `scratch` unless enough bytes follow it. Panics if `len` is 4 GiB or more.
    pub(crate) fn new(bytes: &'a [u8], len: usize, scratch: &'a mut Vec<u8>) -> Self {
        let limit = u32::try_from(len + 1).expect("a message is smaller than 2 GiB");
        let bytes = bytes.get(..len + Self::PADDING).unwrap_or_else(|| {
            scratch.clear();
            scratch.extend_from_slice(&bytes[..len]);
            scratch.resize(len + Self::PADDING, 0);
            scratch
        });
        Self { bytes, limit }
    }

    /// The content and the padding.
    #[inline(always)]
    pub(crate) fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The length of the content.
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.limit as usize - 1
    }

    /// Clamps `position` to one past the end of the content.
    #[inline(always)]
    pub(crate) fn clamp(self, position: u32) -> u32 {
        position.min(self.limit)
    }

    /// Returns the clamped `position` and the bytes at it.
    #[inline(always)]
    pub(crate) fn window(self, position: u32) -> (u32, &'a [u8; WINDOW]) {
        let position = self.clamp(position);
        // SAFETY: `new` made `bytes` `limit - 1 + PADDING` long, `position <= limit` and `WINDOW < PADDING`,
        // so the array lies within `bytes`. Its alignment is 1.
        (position, unsafe { &*self.bytes.as_ptr().wrapping_add(position as usize).cast() })
    }
}
