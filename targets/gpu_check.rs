//! The program in the bundle that `targets/gpu-check` builds. It needs only NVIDIA's driver.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use egosense::compute::Priority;
use egosense::compute::check::{Case, TOLERANCE, difference};
use egosense::compute::cpu::CpuStream;
use egosense::compute::cuda::{CudaDevice, Gpu, nvrtc};
use egosense::compute::graph::Precision;

/// For all our kernels on a 1080p frame.
const FRAME_GOAL_US: f64 = 50.0;

#[derive(Parser)]
enum Command {
    /// Run every kernel on the GPU, compare it with its CPU twin, and time both.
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

fn run(quick: bool) -> Result<(), Box<dyn std::error::Error>> {
    let gpu = Gpu::open()?;
    println!("{} (sm_{})", gpu.name, gpu.arch);
    let mut gpu = CudaDevice::new(gpu, Priority::Motion, ())?;
    let mut cpu = CpuStream::new(Priority::Motion, Precision::F32);
    let timed = if quick { Vec::new() } else { Case::realistic() };
    let mut wrong = 0;
    for (case, repeats) in Case::awkward().iter().map(|case| (case, 0)).chain(timed.iter().map(|case| (case, 1000))) {
        let (found, on_gpu) = case.run(&mut gpu, repeats)?;
        let (expected, on_cpu) = case.run(&mut cpu, repeats / 50)?;
        let apart = difference(&expected, &found);
        wrong += usize::from(apart > TOLERANCE);
        print!("{:<6}{:<32} off by {apart:.1e}", if apart > TOLERANCE { "WRONG" } else { "ok" }, case.name);
        if repeats > 0 {
            let [gpu_us, cpu_us] = [on_gpu, on_cpu].map(|time| time.as_secs_f64() * 1e6);
            print!("  {gpu_us:8.1} µs {:7.1} GB/s  (CPU twin {cpu_us:7.1} µs)", case.bytes as f64 / gpu_us / 1e3);
            if case.name.starts_with("graph of a frame") {
                print!("  {} the goal of {FRAME_GOAL_US} µs", if gpu_us <= FRAME_GOAL_US { "meets" } else { "MISSES" });
            }
        }
        println!();
    }
    if wrong > 0 { Err(format!("{wrong} cases differ from their CPU twins").into()) } else { Ok(()) }
}

fn main() -> ExitCode {
    let done = match Command::parse() {
        Command::Run { quick } => run(quick),
        Command::Compile { folder, archs } => archs
            .into_iter()
            .try_for_each(|arch| Ok(std::fs::write(folder.join(nvrtc::file_name(arch)), nvrtc::compile(arch)?)?)),
        Command::Defines => {
            println!("{}", nvrtc::defines().join(" "));
            Ok(())
        }
    };
    done.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("gpu-check: {error}");
        ExitCode::FAILURE
    })
}
