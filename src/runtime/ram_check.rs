//! Whether the models will fit, said before they are loaded.

use std::path::Path;

use crate::compute::graph::Precision;
use crate::{Error, Result};

/// What is needed besides the weights, in MB. The CPU's is from the peak that `bench` measures. The GPU's adds CUDA's
/// context and TensorRT's libraries, and is an estimate.
const OVERHEAD_MB: [u64; 2] = [600, 1500];

fn number(path: impl AsRef<Path>, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// The tightest limit of this process's control group and those above it.
fn group_limit_mb() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let limit = |group: &Path| number(Path::new("/sys/fs/cgroup").join(group).join("memory.max"), "");
    group.ancestors().filter_map(limit).min().map(|bytes| bytes / 1_000_000)
}

/// `limit_mb` is the user's or the profile's.
pub(super) fn check(weights: u64, precision: Precision, limit_mb: Option<u32>) -> Result<()> {
    if limit_mb == Some(0) {
        return Ok(());
    }
    let (sixteenths, overhead) = match precision {
        Precision::Int8 => (17, OVERHEAD_MB[0]),
        // Most weights are in 8 bits, and the decoder's are there twice, once for each optimisation profile.
        Precision::F16 => (24, OVERHEAD_MB[1]),
        Precision::Mixed => (32, OVERHEAD_MB[1]),
        Precision::F32 => (64, OVERHEAD_MB[0]),
    };
    let needed = weights * sixteenths / 16_000_000 + overhead;
    let limits = [
        (limit_mb.map(u64::from), "--ram or the profile allows"),
        (group_limit_mb(), "its control group allows"),
        (number("/proc/meminfo", "MemAvailable:").map(|kb| kb * 1024 / 1_000_000), "this machine has free"),
    ];
    match limits.into_iter().find_map(|(limit, whose)| Some((limit.filter(|limit| *limit < needed)?, whose))) {
        Some((limit, whose)) => Err(Error::Setting(format!(
            "the models need about {needed} MB of memory, and {whose} {limit}; use --model smolvlm2-256m, or try anyway with --ram 0"
        ))),
        None => Ok(()),
    }
}
