//! Turns frames into a network's input tensor by running the resize kernel.

use super::buffer::Buffer;
use super::device::{Device, Transfer};
use super::resize::{Picture, Preprocess, ResizeParams};
use crate::Result;
use crate::frame::{Frame, Layout};

/// The initial capacity of the staging buffer (on a GPU only) and of the tap table. They hold a stored picture and the
/// taps for any crop of it, so that queries allocate nothing.
const INITIAL_PIXEL_BYTES: usize = 3 << 20;
const INITIAL_TAPS: usize = 1 << 16;

/// Turns frames into one network's input. It allocates only for a frame that is larger than any before.
pub struct Preprocessor {
    preprocess: Preprocess,
    layout: Option<Layout>,
    params: ResizeParams,
    pixels: Buffer<u8>,
    address: Buffer<i64>,
    taps: Buffer<f32>,
    out: Buffer<f32>,
}

impl Preprocessor {
    /// Allocates the buffers for a network with this preprocessing.
    pub fn new(device: &dyn Device, preprocess: Preprocess) -> Result<Self> {
        Ok(Self {
            preprocess,
            layout: None,
            params: ResizeParams::default(),
            pixels: device.alloc_shared(if device.is_gpu() { INITIAL_PIXEL_BYTES } else { 0 })?,
            address: device.alloc_shared(1)?,
            taps: device.alloc(INITIAL_TAPS)?,
            out: device.alloc(3 * preprocess.size * preprocess.size)?,
        })
    }

    /// Makes a frame readable by the device. A frame that is already in GPU-visible memory is read in place, so the
    /// caller must synchronise the device before it releases the frame.
    pub fn upload(&mut self, device: &dyn Device, frame: &Frame) -> Result<()> {
        frame.check()?;
        if self.layout != Some(frame.layout) {
            let (params, table) = ResizeParams::plan(&frame.layout, &self.preprocess);
            if self.taps.count() < table.len() {
                self.taps = device.alloc(table.len())?;
            }
            device.write(&table, &mut self.taps)?;
            self.params = params;
            self.layout = Some(frame.layout);
        }
        if !device.is_gpu() {
            return Ok(());
        }
        if let Some(in_place) = frame.device_address() {
            return device.write(&[in_place.cast_signed()], &mut self.address);
        }
        let bytes = frame.layout.bytes();
        if self.pixels.count() < bytes {
            self.pixels = device.alloc_shared(bytes)?;
        }
        device.write(&frame.bytes()[..bytes], &mut self.pixels)?;
        device.write(&[self.pixels.bytes.gpu(bytes)?.address().cast_signed()], &mut self.address)
    }

    /// Runs the resize kernel on `frame`, which must be the frame that was last uploaded.
    pub fn resize(&mut self, device: &mut dyn Device, frame: &Frame) -> Result<&Buffer<f32>> {
        let picture = Picture { frame, pixels: &self.pixels, address: &self.address };
        device.resize(&self.params, &picture, &self.taps, &mut self.out)?;
        Ok(&self.out)
    }

    /// Uploads `frame` and resizes it.
    pub fn run(&mut self, device: &mut dyn Device, frame: &Frame) -> Result<&Buffer<f32>> {
        self.upload(device, frame)?;
        self.resize(device, frame)
    }
}
