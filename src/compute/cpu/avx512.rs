//! The implementation of [`Wide`] for AVX-512 with VNNI.

use std::arch::x86_64::*;

use half::f16;

use super::simd::intrinsics;
use super::wide::{F32x16, Kernel, SIMD_WIDTH, Wide};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512bw");
        (found && is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512dq")).then_some(Self(()))
    }

    pub(super) fn enter<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512dq,avx512vnni")]
        fn wide<K: Kernel>(native: Avx512, kernel: K) -> K::Output {
            kernel.run(native)
        }
        // SAFETY: `detect` found these features.
        unsafe { wide(self, kernel) }
    }

    /// Quantises two vectors to i16 with the factor `gain`, and packs them into the low and high halves of each
    /// element.
    #[inline(always)]
    pub(super) fn quantise_pairs(self, [low, high]: [__m512; 2], gain: f32) -> [u32; SIMD_WIDTH] {
        // SAFETY: `self` proves that the instructions exist.
        unsafe {
            let low = _mm512_cvtps_epi32(self.mul(low, self.splat(gain)));
            let high = _mm512_cvtps_epi32(self.mul(high, self.splat(gain)));
            std::mem::transmute(_mm512_mask_blend_epi16(0xaaaa_aaaa, low, _mm512_slli_epi32::<16>(high)))
        }
    }

    /// Adds to each element of `sums` the dot product of its two i16 in `pairs` with the two in `pair`.
    #[inline(always)]
    pub(super) fn dot_pairs(self, sums: __m512i, pair: u32, pairs: &[u32; SIMD_WIDTH]) -> __m512i {
        // SAFETY: `self` proves that the instructions exist, and the array has the size that is read.
        unsafe {
            _mm512_dpwssd_epi32(sums, _mm512_set1_epi32(pair.cast_signed()), _mm512_loadu_si512(pairs.as_ptr().cast()))
        }
    }
}

impl Wide for Avx512 {
    type V = __m512;
    type Ints = __m512i;
    type Sum = __m512;
    const HAS_32_VECTORS: bool = true;
    const ZERO_POINT: u8 = 128;

    #[inline(always)]
    fn totals<const N: usize>(self, sums: [__m512; N]) -> __m512 {
        // SAFETY: `self` proves that the instructions exist.
        unsafe {
            // Each round halves the number of elements that hold one sum, and merges two vectors' results into one.
            let mut all = [_mm512_setzero_ps(); SIMD_WIDTH];
            all[..N].copy_from_slice(&sums);
            for index in 0..8 {
                let a = all[2 * index];
                let b = all[2 * index + 1];
                all[index] = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            }
            for index in 0..4 {
                let a = all[2 * index];
                let b = all[2 * index + 1];
                all[index] = _mm512_add_ps(_mm512_shuffle_ps::<0x44>(a, b), _mm512_shuffle_ps::<0xee>(a, b));
            }
            for index in [0, 1, 0] {
                let a = all[2 * index];
                let b = all[2 * index + 1];
                all[index] = _mm512_add_ps(_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b));
            }
            all[0]
        }
    }

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(from: &F32x16) -> __m512 { _mm512_loadu_ps(from.as_ptr()) }
        fn load_u8(from: &[u8; SIMD_WIDTH]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.as_ptr().cast())))
        }
        fn load_f16(from: &[f16; SIMD_WIDTH]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(from.as_ptr().cast())) }
        fn store(value: __m512) -> F32x16 { std::mem::transmute::<__m512, F32x16>(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn fma(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn round(value: __m512) -> __m512 { _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(value) }
        fn sum(value: __m512) -> f32 { _mm512_reduce_add_ps(value) }
        fn transpose(block: &mut [F32x16; SIMD_WIDTH]) -> () {
            // Four perfect shuffles of sixteen rows transpose them.
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            let mut rows = std::mem::transmute::<[F32x16; SIMD_WIDTH], [__m512; SIMD_WIDTH]>(*block);
            for _ in 0..4 {
                let before = rows;
                for row in 0..8 {
                    rows[2 * row] = _mm512_permutex2var_ps(before[row], low, before[row + 8]);
                    rows[2 * row + 1] = _mm512_permutex2var_ps(before[row], high, before[row + 8]);
                }
            }
            *block = std::mem::transmute::<[__m512; SIMD_WIDTH], [F32x16; SIMD_WIDTH]>(rows);
        }
        fn zero_sum() -> __m512 { _mm512_setzero_ps() }
        fn add_squares(sum: __m512, value: __m512) -> __m512 { _mm512_fmadd_ps(value, value, sum) }
        fn total(sum: __m512) -> f32 { _mm512_reduce_add_ps(sum) }
        fn zero_ints() -> __m512i { _mm512_setzero_si512() }
        fn dot(sums: __m512i, codes: [u8; 4], weights: &[[i8; 4]; SIMD_WIDTH]) -> __m512i {
            _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(i32::from_ne_bytes(codes)), _mm512_loadu_si512(weights.as_ptr().cast()))
        }
        fn to_floats(sums: __m512i, offsets: &[i32; SIMD_WIDTH]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_sub_epi32(sums, _mm512_loadu_si512(offsets.as_ptr().cast())))
        }
    }
}
