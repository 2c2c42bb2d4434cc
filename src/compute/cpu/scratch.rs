//! Reusable scratch memory for the CPU kernels.

use crate::compute::buffer::CacheLine;

/// A growable scratch buffer. It is aligned to a cache line, so that SIMD loads do not straddle two.
#[derive(Default)]
pub(super) struct Scratch(Vec<CacheLine>);

impl Scratch {
    /// Returns `count` elements with arbitrary contents. It allocates only if the memory has to grow.
    pub fn values<T: bytemuck::Pod>(&mut self, count: usize) -> &mut [T] {
        let bytes = count * size_of::<T>();
        self.0.resize(self.0.len().max(bytes.div_ceil(size_of::<CacheLine>())), bytemuck::Zeroable::zeroed());
        bytemuck::cast_slice_mut(&mut bytemuck::cast_slice_mut::<_, u8>(&mut self.0)[..bytes])
    }
}
