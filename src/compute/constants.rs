//! Constants that the back ends share. `cuda/nvrtc.rs` passes those that the CUDA kernels need as `-D` options.

/// The number of channels in a motion token. It equals the warp size, so each thread of a warp handles one channel.
pub const CHANNELS: usize = 32;
/// The stride of the motion projector's patch embedding, in pixels. It is a quarter of a patch, so the token grid is
/// four times finer than the encoder's.
pub const STRIDE: usize = 4;
/// The side of the square window of cells over which the motion head blends optical flow.
pub const NEIGHBOURS: usize = 5;
/// The search radius of block matching, in tokens.
pub const RADIUS: usize = 6;
/// The number of displacements that are searched along one axis.
pub const SPAN: usize = 2 * RADIUS + 1;
/// The number of features that [`Device::token_deltas`](super::Device::token_deltas) outputs for each cell.
pub const EVIDENCE: usize = 9;

// The motion heads were trained with the next three values; see models/training/motion_net.py.

/// Added to the diagonal of a cell's information matrix (its structure tensor) before solving for its flow.
pub const DAMPING: f32 = 0.002;
/// The matching cost that is added for each unit of squared displacement.
pub(super) const FAR_PENALTY: f32 = 0.0005;
/// The number of Gauss-Newton steps that refine the best match.
pub(super) const STEPS: usize = 3;

/// Added to the denominator of [`Device::token_change`](super::Device::token_change), so that noise on a blank wall
/// does not count as change.
pub(super) const CHANGE_FLOOR: f32 = 0.2;

/// The number of timestamp slots that a device has.
pub const TIMESTAMPS: usize = 5;

/// The number of threads in a CUDA warp.
pub(super) const WARP_SIZE: usize = 32;
/// The number of warps in a thread block, for the kernels in change.cu, decode.cu and boxes.cu.
pub(super) const BLOCK_WARPS: usize = 8;
/// The number of source samples of one channel that a block of the resize kernel holds in shared memory.
pub(super) const TILE_SAMPLES: usize = 1024;
