//! Checks that the models will fit in RAM, before they are loaded.

use std::path::Path;

use crate::compute::graph::Precision;
use crate::{Error, Result};

/// The RAM that the CPU back end needs besides the weights. It is derived from the peak that `bench` measures.
const CPU_OVERHEAD_MB: u64 = 600;
/// The same for the GPU back end, which adds the CUDA context and TensorRT's libraries. It is an estimate.
const GPU_OVERHEAD_MB: u64 = 1500;

/// Reads the number that follows `prefix` at the start of a line of a file.
fn read_number(path: impl AsRef<Path>, prefix: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(prefix)?.split_whitespace().next()?.parse().ok())
}

/// The lowest memory limit among this process's cgroup (v2) and its ancestors.
fn cgroup_limit_mb() -> Option<u64> {
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let cgroup = Path::new(cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let limit = |cgroup: &Path| read_number(Path::new("/sys/fs/cgroup").join(cgroup).join("memory.max"), "");
    cgroup.ancestors().filter_map(limit).min().map(|bytes| bytes / 1_000_000)
}

fn available_mb() -> Option<u64> {
    read_number("/proc/meminfo", "MemAvailable:").map(|kib| kib * 1024 / 1_000_000)
}

fn needed_mb(parameter_count: u64, precision: Precision) -> u64 {
    let (bytes_per_16_parameters, overhead_mb) = match precision {
        Precision::Int8 => (17, CPU_OVERHEAD_MB),
        // Most weights are quantised to 8 bits, and the decoder's are held twice, once for each optimisation profile.
        Precision::F16 => (24, GPU_OVERHEAD_MB),
        Precision::Mixed => (32, GPU_OVERHEAD_MB),
        Precision::F32 => (64, CPU_OVERHEAD_MB),
    };
    parameter_count * bytes_per_16_parameters / 16_000_000 + overhead_mb
}

/// Fails if the models need more than `limit_mb`, than the cgroup allows, or than is free.
///
/// `limit_mb` comes from `--ram` or the profile, and 0 skips the check.
pub(super) fn check(parameter_count: u64, precision: Precision, limit_mb: Option<u32>) -> Result<()> {
    if limit_mb == Some(0) {
        return Ok(());
    }
    let needed = needed_mb(parameter_count, precision);
    let limits = [
        (limit_mb.map(u64::from), "--ram or the profile allows"),
        (cgroup_limit_mb(), "its control group allows"),
        (available_mb(), "this machine has free"),
    ];
    for (limit, description) in limits {
        if let Some(limit) = limit.filter(|limit| *limit < needed) {
            return Err(Error::Setting(format!(
                "the models need about {needed} MB of memory, and {description} {limit}; use --model smolvlm2-256m, or try anyway with --ram 0"
            )));
        }
    }
    Ok(())
}
