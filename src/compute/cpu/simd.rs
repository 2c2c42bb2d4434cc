//! An abstraction over vectors of eight f32 values, so that each kernel is written once for AVX2, NEON and scalar code.

use half::f16;

/// Vector operations. Holding a value of the type proves that the processor has them.
pub(super) trait Simd: Copy {
    /// A vector of eight f32 values.
    type V: Copy;
    /// A vector of eight i32 values.
    type Ints: Copy;
    fn splat(self, value: f32) -> Self::V;
    fn load(self, from: &[f32; 8]) -> Self::V;
    fn load_u8(self, from: &[u8; 8]) -> Self::V;
    fn load_f16(self, from: &[f16; 8]) -> Self::V;
    fn store(self, value: Self::V) -> [f32; 8];
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    fn div(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`.
    fn fma(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// To the nearest whole number, ties to even.
    fn round(self, value: Self::V) -> Self::V;
    fn sum(self, value: Self::V) -> f32;
    fn transpose(self, rows: [Self::V; 8]) -> [Self::V; 8];
    fn zero_ints(self) -> Self::Ints;
    /// Adds to each element of `sums` the dot product of its four int8 `weights` with the four int8 `codes`. Neither
    /// may hold -128.
    fn dot(self, sums: Self::Ints, codes: [u8; 4], weights: &[[i8; 4]; 8]) -> Self::Ints;
    fn to_floats(self, sums: Self::Ints) -> Self::V;
}

/// A computation that is generic over the instruction set.
///
/// `run` and everything that it calls must be `#[inline(always)]`, and must contain no closure that uses a vector. Only
/// code that is inlined into [`dispatch`] is compiled with the target features enabled.
pub(super) trait Kernel {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// Runs `kernel` with the best instruction set that this processor has.
pub(super) fn dispatch<K: Kernel>(kernel: K) -> K::Output {
    match native::Native::detect() {
        Some(native) => native.enter(kernel),
        None => kernel.run(Portable),
    }
}

pub(super) fn instruction_set() -> &'static str {
    native::Native::detect().map_or("no SIMD", native::Native::name)
}

/// Defines methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($arg:ident: $kind:ty),*) -> $out:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $kind),*) -> $out {
            // SAFETY: `self` proves that the instructions exist, and each pointer is to an array
            // of the size that is read.
            unsafe { $body }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
pub(super) use intrinsics;

#[cfg(target_arch = "x86_64")]
mod native {
    use std::arch::x86_64::*;

    use super::{Kernel, Simd, f16};

    #[derive(Clone, Copy)]
    pub struct Native(());

    impl Native {
        pub fn detect() -> Option<Self> {
            let found = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
            (found && is_x86_feature_detected!("f16c")).then_some(Self(()))
        }

        pub fn name(self) -> &'static str {
            "AVX2"
        }

        pub(super) fn enter<K: Kernel>(self, kernel: K) -> K::Output {
            #[target_feature(enable = "avx2,fma,f16c")]
            fn wide<K: Kernel>(simd: Native, kernel: K) -> K::Output {
                kernel.run(simd)
            }
            // SAFETY: `detect` found these features.
            unsafe { wide(self, kernel) }
        }
    }

    impl Simd for Native {
        type V = __m256;
        type Ints = __m256i;
        intrinsics! {
            fn zero_ints() -> __m256i { _mm256_setzero_si256() }
            fn dot(sums: __m256i, codes: [u8; 4], weights: &[[i8; 4]; 8]) -> __m256i {
                // `maddubs` needs one unsigned factor, so the other takes its sign. The sum of two products fits 16
                // bits.
                let codes = _mm256_set1_epi32(i32::from_ne_bytes(codes));
                let weights = _mm256_loadu_si256(weights.as_ptr().cast());
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(codes, weights));
                _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            }
            fn to_floats(sums: __m256i) -> __m256 { _mm256_cvtepi32_ps(sums) }
            fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
            fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
            fn load(from: &[f32; 8]) -> __m256 { _mm256_loadu_ps(from.as_ptr()) }
            fn load_u8(from: &[u8; 8]) -> __m256 {
                _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.as_ptr().cast())))
            }
            fn load_f16(from: &[f16; 8]) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast())) }
            fn store(value: __m256) -> [f32; 8] { std::mem::transmute::<__m256, [f32; 8]>(value) }
            fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
            fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
            fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
            fn fma(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
            fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
            fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
            fn round(value: __m256) -> __m256 { _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(value) }
            fn sum(value: __m256) -> f32 {
                let four = _mm_add_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps::<1>(value));
                let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
                _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
            }
            fn transpose(rows: [__m256; 8]) -> [__m256; 8] {
                let mut pairs = rows;
                let mut quads = rows;
                let mut out = rows;
                for i in [0, 2, 4, 6] {
                    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
                    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
                }
                for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                    quads[to] = _mm256_shuffle_ps::<0x44>(pairs[from], pairs[from + 2]);
                    quads[to + 1] = _mm256_shuffle_ps::<0xee>(pairs[from], pairs[from + 2]);
                }
                for i in 0..4 {
                    out[i] = _mm256_permute2f128_ps::<0x20>(quads[i], quads[i + 4]);
                    out[i + 4] = _mm256_permute2f128_ps::<0x31>(quads[i], quads[i + 4]);
                }
                out
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use std::arch::aarch64::*;

    use super::{Kernel, Simd, f16};

    #[derive(Clone, Copy)]
    pub struct Native {
        has_dot_products: bool,
    }

    /// Every Orin and Thor has the dot-product instructions. A Cortex-A72 or older does not.
    #[derive(Clone, Copy)]
    struct Neon<const DOT_PRODUCTS: bool>;

    type Pair = [float32x4_t; 2];

    impl Native {
        pub fn detect() -> Option<Self> {
            let has_dot_products = std::arch::is_aarch64_feature_detected!("dotprod");
            std::arch::is_aarch64_feature_detected!("neon").then_some(Self { has_dot_products })
        }

        pub fn name(self) -> &'static str {
            if self.has_dot_products { "NEON with dot products" } else { "NEON" }
        }

        pub(super) fn enter<K: Kernel>(self, kernel: K) -> K::Output {
            if self.has_dot_products { kernel.run(Neon::<true>) } else { kernel.run(Neon::<false>) }
        }
    }

    impl<const DOT_PRODUCTS: bool> Simd for Neon<DOT_PRODUCTS> {
        type V = Pair;
        type Ints = [int32x4_t; 2];
        intrinsics! {
            fn zero_ints() -> [int32x4_t; 2] { [vdupq_n_s32(0); 2] }
            fn dot(sums: [int32x4_t; 2], codes: [u8; 4], weights: &[[i8; 4]; 8]) -> [int32x4_t; 2] {
                let mut sums = sums;
                let codes = vreinterpretq_s8_u32(vdupq_n_u32(u32::from_ne_bytes(codes)));
                for (half, sum) in sums.iter_mut().enumerate() {
                    let weights = vld1q_s8(weights[4 * half..].as_ptr().cast());
                    if DOT_PRODUCTS {
                        std::arch::asm!(
                            ".arch_extension dotprod",
                            "sdot {sum:v}.4s, {weights:v}.16b, {codes:v}.16b",
                            sum = inout(vreg) *sum, weights = in(vreg) weights, codes = in(vreg) codes,
                            options(pure, nomem, nostack),
                        );
                    } else {
                        let low = vmull_s8(vget_low_s8(weights), vget_low_s8(codes));
                        *sum = vpadalq_s16(*sum, vpaddq_s16(low, vmull_high_s8(weights, codes)));
                    }
                }
                sums
            }
            fn to_floats(sums: [int32x4_t; 2]) -> Pair { [vcvtq_f32_s32(sums[0]), vcvtq_f32_s32(sums[1])] }
            fn div(a: Pair, b: Pair) -> Pair { [vdivq_f32(a[0], b[0]), vdivq_f32(a[1], b[1])] }
            fn splat(value: f32) -> Pair { [vdupq_n_f32(value); 2] }
            fn load(from: &[f32; 8]) -> Pair { [vld1q_f32(from.as_ptr()), vld1q_f32(from.as_ptr().add(4))] }
            fn load_u8(from: &[u8; 8]) -> Pair {
                let wide = vmovl_u8(vld1_u8(from.as_ptr()));
                [vcvtq_f32_u32(vmovl_u16(vget_low_u16(wide))), vcvtq_f32_u32(vmovl_high_u16(wide))]
            }
            fn load_f16(from: &[f16; 8]) -> Pair {
                let halves = vld1q_u16(from.as_ptr().cast());
                let (low, high): (float32x4_t, float32x4_t);
                std::arch::asm!(
                    "fcvtl {low:v}.4s, {halves:v}.4h",
                    "fcvtl2 {high:v}.4s, {halves:v}.8h",
                    halves = in(vreg) halves, low = out(vreg) low, high = lateout(vreg) high,
                    options(pure, nomem, nostack),
                );
                [low, high]
            }
            fn store(value: Pair) -> [f32; 8] { std::mem::transmute::<Pair, [f32; 8]>(value) }
            fn add(a: Pair, b: Pair) -> Pair { [vaddq_f32(a[0], b[0]), vaddq_f32(a[1], b[1])] }
            fn sub(a: Pair, b: Pair) -> Pair { [vsubq_f32(a[0], b[0]), vsubq_f32(a[1], b[1])] }
            fn mul(a: Pair, b: Pair) -> Pair { [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])] }
            fn fma(a: Pair, b: Pair, c: Pair) -> Pair { [vfmaq_f32(c[0], a[0], b[0]), vfmaq_f32(c[1], a[1], b[1])] }
            fn min(a: Pair, b: Pair) -> Pair { [vminq_f32(a[0], b[0]), vminq_f32(a[1], b[1])] }
            fn max(a: Pair, b: Pair) -> Pair { [vmaxq_f32(a[0], b[0]), vmaxq_f32(a[1], b[1])] }
            fn round(value: Pair) -> Pair { [vrndnq_f32(value[0]), vrndnq_f32(value[1])] }
            fn sum(value: Pair) -> f32 { vaddvq_f32(vaddq_f32(value[0], value[1])) }
            fn transpose(rows: [Pair; 8]) -> [Pair; 8] {
                let mut out = rows;
                for (down, across) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                    let r = &rows[4 * down..];
                    let low02 = vzip1q_f32(r[0][across], r[2][across]);
                    let high02 = vzip2q_f32(r[0][across], r[2][across]);
                    let low13 = vzip1q_f32(r[1][across], r[3][across]);
                    let high13 = vzip2q_f32(r[1][across], r[3][across]);
                    out[4 * across][down] = vzip1q_f32(low02, low13);
                    out[4 * across + 1][down] = vzip2q_f32(low02, low13);
                    out[4 * across + 2][down] = vzip1q_f32(high02, high13);
                    out[4 * across + 3][down] = vzip2q_f32(high02, high13);
                }
                out
            }
        }
    }
}

/// The scalar fallback, for x86 processors without AVX2.
#[derive(Clone, Copy)]
pub(super) struct Portable;

/// Defines element-wise methods. The identifier before the colon names the element's index.
macro_rules! elementwise {
    ($i:ident: $(fn $name:ident($($arg:ident: $kind:ty),*) $body:block)*) => {$(
        fn $name(self, $($arg: $kind),*) -> [f32; 8] {
            std::array::from_fn(|$i| $body)
        }
    )*};
}

impl Simd for Portable {
    type V = [f32; 8];
    type Ints = [i32; 8];
    elementwise! { i:
        fn to_floats(sums: [i32; 8]) { sums[i] as f32 }
        fn div(a: Self::V, b: Self::V) { a[i] / b[i] }
        fn load(from: &[f32; 8]) { from[i] }
        fn load_u8(from: &[u8; 8]) { from[i].into() }
        fn load_f16(from: &[f16; 8]) { from[i].into() }
        fn store(value: Self::V) { value[i] }
        fn add(a: Self::V, b: Self::V) { a[i] + b[i] }
        fn sub(a: Self::V, b: Self::V) { a[i] - b[i] }
        fn mul(a: Self::V, b: Self::V) { a[i] * b[i] }
        fn fma(a: Self::V, b: Self::V, c: Self::V) { a[i] * b[i] + c[i] }
        fn min(a: Self::V, b: Self::V) { a[i].min(b[i]) }
        fn max(a: Self::V, b: Self::V) { a[i].max(b[i]) }
        fn round(value: Self::V) { value[i].round_ties_even() }
    }

    fn zero_ints(self) -> [i32; 8] {
        [0; 8]
    }

    fn dot(self, sums: [i32; 8], codes: [u8; 4], weights: &[[i8; 4]; 8]) -> [i32; 8] {
        let product = |simd_lane: usize, k: usize| i32::from(codes[k] as i8) * i32::from(weights[simd_lane][k]);
        std::array::from_fn(|simd_lane| sums[simd_lane] + (0..4).map(|k| product(simd_lane, k)).sum::<i32>())
    }

    fn splat(self, value: f32) -> Self::V {
        [value; 8]
    }

    fn sum(self, value: Self::V) -> f32 {
        value.iter().sum()
    }

    fn transpose(self, rows: [Self::V; 8]) -> [Self::V; 8] {
        std::array::from_fn(|i| rows.map(|row| row[i]))
    }
}
