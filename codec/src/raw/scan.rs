//! SIMD byte comparisons on 32-byte chunks.

/// Whether a byte is a quote, a backslash or a control character.
#[inline(always)]
pub(crate) fn is_special(byte: u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < 0x20
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::{
        __m128i, _mm_cmpeq_epi8, _mm_max_epu8, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };

    #[inline(always)]
    fn split_lanes(chunk: &[u8; 32]) -> [__m128i; 2] {
        // SAFETY: both types are 32 bytes of which any pattern is valid, and they are passed by value.
        unsafe { std::mem::transmute(*chunk) }
    }

    #[target_feature(enable = "sse2")]
    #[inline]
    fn special_bits(bytes: __m128i) -> u32 {
        let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1f)));
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls)) as u32
    }

    #[target_feature(enable = "sse2")]
    #[inline]
    fn equal_bits(a: __m128i, b: __m128i) -> u32 {
        _mm_movemask_epi8(_mm_cmpeq_epi8(a, b)) as u32
    }

    #[target_feature(enable = "sse2")]
    #[inline]
    fn digit_bits(bytes: __m128i) -> u32 {
        let clamped = _mm_min_epu8(_mm_max_epu8(bytes, _mm_set1_epi8(b'0' as i8)), _mm_set1_epi8(b'9' as i8));
        equal_bits(bytes, clamped)
    }

    /// One bit for each ASCII digit.
    #[inline(always)]
    pub(crate) fn find_digits(chunk: &[u8; 32]) -> u32 {
        // SAFETY: every x86-64 has SSE2.
        let bits = |lane: usize| unsafe { digit_bits(split_lanes(chunk)[lane]) };
        bits(0) | bits(1) << 16
    }

    /// One bit for each byte that [`is_special`](super::is_special).
    #[inline(always)]
    pub(crate) fn find_special_bytes(chunk: &[u8; 32]) -> u32 {
        // SAFETY: every x86-64 has SSE2.
        let bits = |lane: usize| unsafe { special_bits(split_lanes(chunk)[lane]) };
        bits(0) | bits(1) << 16
    }

    /// One bit for each byte that is not ASCII.
    #[inline(always)]
    pub(crate) fn high_bits(chunk: &[u8; 32]) -> u32 {
        // SAFETY: every x86-64 has SSE2.
        let bits = |lane: usize| unsafe { _mm_movemask_epi8(split_lanes(chunk)[lane]) } as u32;
        bits(0) | bits(1) << 16
    }

    /// One bit for each index at which `a` and `b` have the same byte.
    #[inline(always)]
    pub(crate) fn equal_bytes(a: &[u8; 32], b: &[u8; 32]) -> u32 {
        // SAFETY: every x86-64 has SSE2.
        let bits = |lane: usize| unsafe { equal_bits(split_lanes(a)[lane], split_lanes(b)[lane]) };
        bits(0) | bits(1) << 16
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    use crate::column::pack_word;

    #[inline(always)]
    pub(crate) fn find_digits(chunk: &[u8; 32]) -> u32 {
        pack_word(chunk, u8::is_ascii_digit) as u32
    }

    #[inline(always)]
    pub(crate) fn find_special_bytes(chunk: &[u8; 32]) -> u32 {
        pack_word(chunk, |&byte| super::is_special(byte)) as u32
    }

    #[inline(always)]
    pub(crate) fn high_bits(chunk: &[u8; 32]) -> u32 {
        pack_word(chunk, |byte| !byte.is_ascii()) as u32
    }

    #[inline(always)]
    pub(crate) fn equal_bytes(a: &[u8; 32], b: &[u8; 32]) -> u32 {
        pack_word(&std::array::from_fn::<_, 32, _>(|index| a[index] == b[index]), |&is_equal| is_equal) as u32
    }
}

pub(crate) use arch::{equal_bytes, find_digits, find_special_bytes, high_bits};

#[cfg(test)]
mod tests {
    #[test]
    fn simd_masks_match_the_scalar_test_for_every_byte_and_index() {
        for (byte, index) in (0..=255).flat_map(|byte| (0..32).map(move |index| (byte, index))) {
            let mut chunk = [b'a'; 32];
            chunk[index] = byte;
            assert_eq!(super::find_special_bytes(&chunk), u32::from(super::is_special(byte)) << index);
            assert_eq!(super::find_digits(&chunk), u32::from(byte.is_ascii_digit()) << index);
            assert_eq!(super::high_bits(&chunk), u32::from(byte >> 7) << index);
            assert_eq!(!super::equal_bytes(&chunk, &[b'a'; 32]), u32::from(byte != b'a') << index);
        }
    }
}
