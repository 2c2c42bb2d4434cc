//! The program in the bundle that `targets/gpu-check` builds. It needs only NVIDIA's driver.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use egosense::compute::check::{Case, TOLERANCE, difference};
use egosense::compute::cpu::CpuStream;
use egosense::compute::cuda::{Gpu, nvrtc};
use egosense::compute::graph::Precision;
use egosense::compute::{CudaDevice, Priority};

/// The target time for all the kernels of one 1080p frame, in microseconds.
const FRAME_GOAL_US: f64 = 50.0;
/// How many times each realistic case is run to time it.
const GPU_REPEATS: u32 = 1000;
const CPU_REPEATS: u32 = 20;

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error(transparent)]
    Backend(#[from] egosense::Error),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: std::io::Error },
    #[error("{0} cases differ from their CPU implementations")]
    Mismatches(usize),
}

#[derive(Parser)]
enum Command {
    /// Run every kernel on the GPU, compare it with its CPU implementation, and time both.
    Run {
        /// Only the small and awkward sizes, and no timing.
        #[arg(long)]
        quick: bool,
    },
    /// Compile the kernels into a folder, for architectures such as 87.
    Compile { folder: PathBuf, archs: Vec<u32> },
    /// Print the options that the kernels are compiled with.
    Defines,
}

/// Runs one case on both devices and prints its line of the report. It returns whether the outputs agree.
fn check(case: &Case, gpu: &mut CudaDevice, cpu: &mut CpuStream, is_timed: bool) -> Result<bool, CheckError> {
    let (found, gpu_time) = case.run(gpu, if is_timed { GPU_REPEATS } else { 0 })?;
    let (expected, cpu_time) = case.run(cpu, if is_timed { CPU_REPEATS } else { 0 })?;
    let error = difference(&expected, &found);
    let agrees = error <= TOLERANCE;
    print!("{:<6}{:<32} off by {error:.1e}", if agrees { "ok" } else { "WRONG" }, case.name);
    if is_timed {
        let gpu_us = gpu_time.as_secs_f64() * 1e6;
        let cpu_us = cpu_time.as_secs_f64() * 1e6;
        print!("  {gpu_us:8.1} µs {:7.1} GB/s  (CPU {cpu_us:7.1} µs)", case.bytes as f64 / gpu_us / 1e3);
        if case.name.starts_with("graph of a frame") {
            print!("  {} the goal of {FRAME_GOAL_US} µs", if gpu_us <= FRAME_GOAL_US { "meets" } else { "MISSES" });
        }
    }
    println!();
    Ok(agrees)
}

fn run(quick: bool) -> Result<(), CheckError> {
    let gpu = Gpu::open()?;
    println!("{} (sm_{})", gpu.name, gpu.arch);
    let mut gpu = CudaDevice::new(gpu, Priority::Motion, ())?;
    let mut cpu = CpuStream::new(Priority::Motion, Precision::F32);
    let timed = if quick { Vec::new() } else { Case::realistic() };
    let mut mismatches = 0;
    for (cases, is_timed) in [(Case::edge_cases(), false), (timed, true)] {
        for case in &cases {
            if !check(case, &mut gpu, &mut cpu, is_timed)? {
                mismatches += 1;
            }
        }
    }
    if mismatches > 0 { Err(CheckError::Mismatches(mismatches)) } else { Ok(()) }
}

fn compile(folder: &Path, archs: &[u32]) -> Result<(), CheckError> {
    for &arch in archs {
        let cubin = nvrtc::compile(arch)?;
        let path = folder.join(nvrtc::file_name(arch));
        std::fs::write(&path, cubin).map_err(|source| CheckError::Write { path, source })?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run { quick } => run(quick),
        Command::Compile { folder, archs } => compile(&folder, &archs),
        Command::Defines => {
            println!("{}", nvrtc::defines().join(" "));
            Ok(())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpu-check: {error}");
            ExitCode::FAILURE
        }
    }
}
