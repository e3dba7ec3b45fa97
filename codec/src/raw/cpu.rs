//! Runtime dispatch between portable code and x86-64 instruction set extensions.

use std::sync::LazyLock;

const PAYLOAD_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;

/// The bit manipulation primitives for varints and bitmaps.
pub(crate) trait Cpu: Copy {
    /// Packs the low seven bits of each byte into the low 56 bits.
    fn pack7(self, word: u64) -> u64;
    /// Spreads the low 56 bits over the low seven bits of each byte.
    fn spread7(self, value: u64) -> u64;
    /// Moves the low bits of `bits`, in order, to the set bits of `mask`.
    fn deposit_bits(self, bits: u64, mask: u64) -> u64;
}

/// The implementation for any CPU.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Cpu for Portable {
    #[inline(always)]
    fn pack7(self, word: u64) -> u64 {
        // Each step moves the lower of two adjacent groups up to the higher one, by adding a multiple of it.
        let bits = word & PAYLOAD_BITS;
        let bits = bits + (bits & 0x007f_007f_007f_007f);
        let bits = bits + 3 * (bits & 0x0000_ffff_0000_ffff);
        (bits + 15 * (bits & 0xffff_ffff)) >> 7
    }

    #[inline(always)]
    fn spread7(self, value: u64) -> u64 {
        let bits = (value & 0x0fff_ffff) | ((value & 0x00ff_ffff_f000_0000) << 4);
        let bits = bits + 3 * (bits & 0x0fff_c000_0fff_c000);
        bits + (bits & 0x3f80_3f80_3f80_3f80)
    }

    #[inline(always)]
    fn deposit_bits(self, mut bits: u64, mut mask: u64) -> u64 {
        let mut result = 0;
        // With few gaps in the mask, inserting each gap is faster than moving each bit.
        if mask.count_ones() > 48 {
            let mut gaps = !mask;
            while gaps != 0 {
                bits = bits.wrapping_add(bits & gaps.isolate_lowest_one().wrapping_neg());
                gaps &= gaps - 1;
            }
            return bits;
        }
        while mask != 0 && bits != 0 {
            result |= mask.isolate_lowest_one() * (bits & 1);
            (bits, mask) = (bits >> 1, mask & (mask - 1));
        }
        result
    }
}

/// Proof that the CPU has AVX2, BMI, LZCNT and POPCNT. Only [`Avx2::detect`] constructs one.
#[derive(Clone, Copy)]
pub(crate) struct Avx2 {
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    has_fast_pext: bool,
}

/// Evaluates `$body` compiled for the best available instruction set. Only inlined callees benefit.
macro_rules! dispatch_cpu {
    (|$cpu:pat_param| $body:expr) => {
        match $crate::raw::Avx2::detect() {
            Some(avx2) => avx2.run(
                #[inline(always)]
                || {
                    let $cpu = avx2;
                    $body
                },
            ),
            None => {
                let $cpu = $crate::raw::Portable;
                $body
            }
        }
    };
}
pub(crate) use dispatch_cpu;

impl Avx2 {
    #[inline]
    pub(crate) fn detect() -> Option<Self> {
        static DETECTED: LazyLock<Option<Avx2>> = LazyLock::new(arch::detect_features);
        *DETECTED
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::{_pdep_u64, _pext_u64};

    use super::{Avx2, Cpu, PAYLOAD_BITS, Portable};

    pub(super) fn detect_features() -> Option<Avx2> {
        // AMD's `pext` takes hundreds of cycles before Zen 3. Those CPUs have SSE4a, as Intel's never do, but no VAES.
        let is_slow = is_x86_feature_detected!("sse4a") && !is_x86_feature_detected!("vaes");
        let is_supported = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt")
            && !cfg!(colstream_portable);
        is_supported.then_some(Avx2 { has_fast_pext: !is_slow })
    }

    impl Avx2 {
        #[inline(always)]
        #[expect(clippy::unused_self, reason = "`self` is the proof")]
        pub(crate) fn run<R>(self, body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
            fn with_features<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: an `Avx2` exists only after `detect_features` has detected each of these features.
            unsafe { with_features(body) }
        }
    }

    impl Cpu for Avx2 {
        #[inline(always)]
        fn pack7(self, word: u64) -> u64 {
            if !self.has_fast_pext {
                return Portable.pack7(word);
            }
            // SAFETY: an `Avx2` exists only after `detect_features` has detected BMI2.
            unsafe { _pext_u64(word, PAYLOAD_BITS) }
        }

        #[inline(always)]
        fn spread7(self, value: u64) -> u64 {
            if self.has_fast_pext { self.deposit_bits(value, PAYLOAD_BITS) } else { Portable.spread7(value) }
        }

        #[inline(always)]
        fn deposit_bits(self, bits: u64, mask: u64) -> u64 {
            if !self.has_fast_pext {
                return Portable.deposit_bits(bits, mask);
            }
            // SAFETY: an `Avx2` exists only after `detect_features` has detected BMI2.
            unsafe { _pdep_u64(bits, mask) }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    use super::{Avx2, Cpu, Portable};

    pub(super) fn detect_features() -> Option<Avx2> {
        None
    }

    impl Avx2 {
        pub(crate) fn run<R>(self, body: impl FnOnce() -> R) -> R {
            body()
        }
    }

    impl Cpu for Avx2 {
        fn pack7(self, word: u64) -> u64 {
            Portable.pack7(word)
        }

        fn spread7(self, value: u64) -> u64 {
            Portable.spread7(value)
        }

        fn deposit_bits(self, bits: u64, mask: u64) -> u64 {
            Portable.deposit_bits(bits, mask)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Avx2, Cpu, Portable};

    #[test]
    fn portable_bit_operations_match_the_instructions() {
        assert_eq!(Portable.deposit_bits(0b1101, 0b1111_0010), 0b0110_0010);
        assert_eq!(Portable.deposit_bits(0b1101, !0b110), 0b11_0001);
        let Some(cpu) = Avx2::detect().map(|_| Avx2 { has_fast_pext: true }) else { return };
        for seed in 0..1000_u64 {
            let bits = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mask = (0..seed % 5).fold(bits.rotate_left(9), |mask, _| mask | mask.rotate_left(17));
            assert_eq!(cpu.deposit_bits(bits, mask), Portable.deposit_bits(bits, mask));
            assert_eq!((cpu.pack7(bits), cpu.spread7(bits)), (Portable.pack7(bits), Portable.spread7(bits)));
        }
    }
}
