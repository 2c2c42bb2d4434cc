//! The layers that take most of a network's time on the CPU. `operators.rs` registers them with ONNX Runtime.

pub mod attention;
#[cfg(target_arch = "x86_64")]
mod attention_vnni;
pub mod linear;
pub mod motion;
pub mod rowwise;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;

/// A thread pool that runs parallel loops.
pub trait ThreadPool {
    /// Runs `task` once for each number below `count`, and returns when all have ended.
    fn parallel_for(&self, count: usize, task: &(dyn Fn(usize) + Sync));
}

/// A mutable slice that parallel tasks share, each writing a disjoint range.
struct DisjointSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `part` requires that no two tasks use the same elements.
unsafe impl<T: Send> Sync for DisjointSlice<'_, T> {}

impl<'a, T> DisjointSlice<'a, T> {
    fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// Borrows `len` elements from `start` on.
    ///
    /// # Safety
    /// No other part that is in use may overlap it.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start + len <= self.len);
        // SAFETY: it lies within the borrowed slice, and the caller guarantees that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
