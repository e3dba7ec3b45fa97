//! Random scalar values, biased towards edge cases.

use fastrand::Rng;

/// Every length of varint is equally likely.
pub(crate) fn long(rng: &mut Rng) -> i64 {
    if rng.u8(..16) == 0 { [0, -1, i64::MIN, i64::MAX][rng.usize(..4)] } else { rng.i64(..) >> rng.u32(..64) }
}

pub(crate) fn int(rng: &mut Rng) -> i32 {
    rng.i32(..) >> rng.u32(..32)
}

pub(crate) fn double(rng: &mut Rng) -> f64 {
    match rng.u8(..8) {
        0 => [0.0, -0.0, f64::NAN, f64::INFINITY, f64::MIN, f64::MIN_POSITIVE][rng.usize(..6)],
        1..4 => f64::from_bits(rng.u64(..)),
        _ => f64::from(int(rng)) / 100.0,
    }
}

/// Returns a length near one of the codec's fixed copy widths.
pub(crate) fn len(rng: &mut Rng) -> usize {
    let max_len = [3, 17, 17, 34, 70, 200][rng.usize(..6)];
    rng.usize(..max_len)
}

pub(crate) fn text(rng: &mut Rng) -> String {
    let is_alphanumeric = rng.u8(..4) > 0;
    (0..len(rng))
        .map(|_| {
            if is_alphanumeric || rng.bool() {
                rng.alphanumeric()
            } else {
                ['"', '\\', '\n', '\0', ' ', 'é', '€', '🚀'][rng.usize(..8)]
            }
        })
        .collect()
}

pub(crate) fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Returns a list length, which is 0 at the maximum depth so that generation terminates.
pub(crate) fn count(rng: &mut Rng, depth: usize) -> usize {
    if depth > 6 { 0 } else { rng.usize(..if depth < 2 { 7 } else { 3 }) }
}
