//! Typed buffers in host or GPU memory, and their bindings to a network's inputs and outputs.

use std::ffi::c_char;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use half::f16;

use super::cuda::Allocation;
use super::graph::{Element, MAX_RANK, Port};
use crate::{Error, Result};

/// The unit in which host memory is allocated. Its alignment keeps SIMD loads from straddling two cache lines.
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct CacheLine([u8; 64]);

/// A type that a buffer can hold.
pub trait Scalar: Pod {
    /// The matching ONNX element type.
    const ELEMENT: Element;
}

macro_rules! scalars {
    ($($kind:ty: $element:ident),*) => {$(
        impl Scalar for $kind {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}
scalars!(u8: U8, i32: I32, i64: I64, f16: F16, f32: F32);

/// Which processors access a buffer directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Only kernels and networks do. The host needs a copy and a synchronisation.
    Device,
    /// The host also does, in every run. On a GPU this is mapped pinned memory, so no transfer is needed.
    Shared,
}

enum Storage {
    Host(Vec<CacheLine>),
    Gpu(Allocation),
}

/// The untyped memory of a [`Buffer`].
pub struct Bytes {
    storage: Storage,
    len: usize,
}

fn wrong_device() -> Error {
    Error::Backend("a buffer was given to a back end that did not make it".into())
}

impl Bytes {
    pub(super) fn on_host(len: usize) -> Self {
        Self { storage: Storage::Host(bytemuck::zeroed_vec(len.div_ceil(size_of::<CacheLine>()))), len }
    }

    pub(super) fn on_gpu(allocation: Allocation, len: usize) -> Self {
        Self { storage: Storage::Gpu(allocation), len }
    }

    fn check_holds(&self, bytes: usize) -> Result<()> {
        if bytes > self.len {
            return Err(Error::Backend(format!("a buffer of {} bytes was used for {bytes}", self.len)));
        }
        Ok(())
    }

    /// The first `count` values of host memory.
    pub(super) fn host<T: Pod>(&self, count: usize) -> Result<&[T]> {
        self.check_holds(count * size_of::<T>())?;
        match &self.storage {
            Storage::Host(lines) => Ok(&bytemuck::cast_slice(lines)[..count]),
            Storage::Gpu(_) => Err(wrong_device()),
        }
    }

    pub(super) fn host_mut<T: Pod>(&mut self, count: usize) -> Result<&mut [T]> {
        self.check_holds(count * size_of::<T>())?;
        match &mut self.storage {
            Storage::Host(lines) => Ok(&mut bytemuck::cast_slice_mut(lines)[..count]),
            Storage::Gpu(_) => Err(wrong_device()),
        }
    }

    /// The GPU allocation, after checking that it holds at least `bytes`.
    pub(super) fn gpu(&self, bytes: usize) -> Result<&Allocation> {
        self.check_holds(bytes)?;
        match &self.storage {
            Storage::Gpu(allocation) => Ok(allocation),
            Storage::Host(_) => Err(wrong_device()),
        }
    }

    fn address(&self, on_gpu: bool) -> Result<u64> {
        if on_gpu { Ok(self.gpu(0)?.mark_in_use()) } else { Ok(self.host::<u8>(self.len)?.as_ptr() as u64) }
    }

    fn address_mut(&mut self, on_gpu: bool) -> Result<u64> {
        if on_gpu { Ok(self.gpu(0)?.mark_in_use()) } else { Ok(self.host_mut::<u8>(self.len)?.as_mut_ptr() as u64) }
    }
}

/// An array that a compute stream's kernels and networks read and write.
pub struct Buffer<T> {
    pub(super) bytes: Bytes,
    element: PhantomData<T>,
}

impl<T: Scalar> Buffer<T> {
    pub(super) fn new(bytes: Bytes) -> Self {
        Self { bytes, element: PhantomData }
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.bytes.len / size_of::<T>()
    }

    /// Borrows a range of the elements as a network input.
    pub fn part(&self, range: Range<usize>) -> Input<'_> {
        Input {
            bytes: &self.bytes,
            range: range.start * size_of::<T>()..range.end * size_of::<T>(),
            element: T::ELEMENT,
        }
    }

    /// Borrows the whole buffer as a network input.
    pub fn input(&self) -> Input<'_> {
        self.part(0..self.count())
    }

    /// Borrows the buffer as a network output.
    pub fn output(&mut self) -> Output<'_> {
        Output { bytes: &mut self.bytes, element: T::ELEMENT }
    }

    /// The first `count` values of a host buffer.
    pub(super) fn host(&self, count: usize) -> Result<&[T]> {
        self.bytes.host(count)
    }

    pub(super) fn host_mut(&mut self, count: usize) -> Result<&mut [T]> {
        self.bytes.host_mut(count)
    }

    /// The device address, for work that is about to be enqueued. It checks that the buffer holds `count` elements.
    pub(super) fn gpu(&self, count: usize) -> Result<u64> {
        Ok(self.bytes.gpu(count * size_of::<T>())?.mark_in_use())
    }
}

/// A range of a buffer, borrowed as a network input.
#[derive(Clone)]
pub struct Input<'a> {
    pub(super) bytes: &'a Bytes,
    pub(super) range: Range<usize>,
    pub(super) element: Element,
}

/// A buffer, borrowed as a network output.
pub struct Output<'a> {
    pub(super) bytes: &'a mut Bytes,
    pub(super) element: Element,
}

/// The name, address and shape of one tensor in one run. It mirrors `Binding` in kernels/tensorrt/runtime.cpp.
#[derive(Clone, Copy, Hash)]
#[repr(C)]
pub struct Binding {
    pub(super) name: *const c_char,
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) dims: [i64; MAX_RANK],
    pub(super) rank: i32,
    /// ONNX's number for the element type.
    pub(super) element: i32,
}

// SAFETY: `name` points at a string that the network which holds this binding owns and never changes.
unsafe impl Send for Binding {}

impl Binding {
    pub(super) fn input(port: &Port, sizes: &[usize], input: &Input, on_gpu: bool) -> Result<Self> {
        input.bytes.check_holds(input.range.end)?;
        let address = input.bytes.address(on_gpu)? + input.range.start as u64;
        Self::new(port, sizes, input.element, address, input.range.len())
    }

    pub(super) fn output(port: &Port, sizes: &[usize], output: &mut Output, on_gpu: bool) -> Result<Self> {
        Self::new(port, sizes, output.element, output.bytes.address_mut(on_gpu)?, output.bytes.len)
    }

    fn new(port: &Port, sizes: &[usize], element: Element, address: u64, capacity: usize) -> Result<Self> {
        let bytes = port.count(sizes) * port.element.size();
        if bytes > capacity || element != port.element {
            return Err(Error::Backend(format!(
                "{:?} needs {bytes} bytes of {:?} and was given {capacity} of {element:?}",
                port.name, port.element
            )));
        }
        let mut dims = [0; MAX_RANK];
        for (dim, size) in dims.iter_mut().zip(port.shape(sizes)) {
            *dim = size as i64;
        }
        let rank = port.dims.len() as i32;
        Ok(Self { name: port.name.as_ptr(), address, bytes: bytes as u64, dims, rank, element: element as i32 })
    }
}
