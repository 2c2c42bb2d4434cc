//! Reads the device's name, software versions and sensors. The Jetson paths come from NVIDIA's documentation, and have
//! never been read on a real Jetson.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::report::TimelineSample;

/// The power rails that add up to a board's input power: one on an Orin Nano or NX, one on a Thor, and three on an AGX Orin.
const INPUT_RAILS: [&[&str]; 3] = [&["VDD_IN"], &["VIN"], &["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"]];

fn read_text(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim_end_matches(['\0', '\n']).into())
}

fn read_number(path: PathBuf) -> Option<f64> {
    read_text(path)?.trim().parse().ok()
}

/// The value of the first line of a file in /proc that starts with `key`.
fn proc_field(file: &str, key: &str) -> Option<String> {
    Some(read_text(file)?.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().into())
}

/// The board or the processor, its cores, and its vector instructions.
pub fn device() -> String {
    let name = read_text("/proc/device-tree/model").or_else(|| proc_field("/proc/cpuinfo", "model name"));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let name = name.unwrap_or_else(|| std::env::consts::ARCH.into());
    format!("{name}, {cores} cores, {}", crate::compute::cpu::instruction_set())
}

pub fn software() -> BTreeMap<String, String> {
    let versions = [
        ("Linux", read_text("/proc/sys/kernel/osrelease")),
        (
            "Jetson Linux",
            read_text("/etc/nv_tegra_release")
                .and_then(|all| Some(all.lines().next()?.trim_start_matches("# ").into())),
        ),
        ("GStreamer", Some(gstreamer::version_string().trim_start_matches("GStreamer ").into())),
        ("ONNX Runtime", crate::compute::cpu::onnxruntime::version()),
        ("zenoh", Some(zenoh::GIT_VERSION.into())),
    ];
    versions.into_iter().filter_map(|(name, version)| Some((name.into(), version?))).collect()
}

pub fn peak_memory_mb() -> u64 {
    let peak_kb =
        proc_field("/proc/self/status", "VmHWM").and_then(|peak| peak.trim_end_matches(" kB").parse::<u64>().ok());
    peak_kb.unwrap_or(0) * 1024 / 1_000_000
}

/// Reads sensors from sysfs under a root folder, which is `/` outside tests.
pub struct SensorSynchroniser<'a>(pub &'a Path);

impl SensorSynchroniser<'_> {
    fn folders(&self, parent: &str) -> impl Iterator<Item = PathBuf> {
        std::fs::read_dir(self.0.join(parent)).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    fn watts(&self) -> Option<f64> {
        let mut rails = BTreeMap::new();
        for chip in self.folders("sys/class/hwmon") {
            // The INA3221 gives millivolts and milliamperes for each channel, and the INA238 microwatts for its one.
            let channel = |n: u32| {
                let label = read_text(chip.join(format!("in{n}_label")))?;
                let millivolts = read_number(chip.join(format!("in{n}_input")))?;
                let milliamperes = read_number(chip.join(format!("curr{n}_input")))?;
                Some((label, millivolts * milliamperes / 1e6))
            };
            rails.extend((1..=3).filter_map(channel));
            if read_text(chip.join("name")).is_some_and(|name| name == "ina238") {
                rails.extend(read_number(chip.join("power1_input")).map(|microwatts| ("VIN".into(), microwatts / 1e6)));
            }
        }
        INPUT_RAILS.iter().find_map(|names| names.iter().map(|name| rails.get(*name)).sum())
    }

    pub fn read(&self) -> TimelineSample {
        let max_reading = |folders: &mut dyn Iterator<Item = PathBuf>, file: &str, unit: f64| {
            folders.filter_map(|folder| read_number(folder.join(file))).reduce(f64::max).map(|value| value / unit)
        };
        let is_gpu = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // Thor's `gpu-nvd-0` is its video decoder.
            ["gpu", "ga10b"].iter().any(|part| name.contains(part)) && !name.contains("nvd")
        };
        TimelineSample {
            watts: self.watts(),
            celsius: max_reading(&mut self.folders("sys/class/thermal"), "temp", 1e3),
            cpu_mhz: max_reading(&mut self.folders("sys/devices/system/cpu/cpufreq"), "scaling_cur_freq", 1e3),
            gpu_mhz: max_reading(&mut self.folders("sys/class/devfreq").filter(is_gpu), "cur_freq", 1e6),
            ..TimelineSample::default()
        }
    }

    /// The name of `nvpmodel`'s mode.
    pub fn power_mode(&self) -> Option<String> {
        let status = read_text(self.0.join("var/lib/nvpmodel/status"))?;
        let id: u32 = status.split_whitespace().find_map(|part| part.strip_prefix("pmode:"))?.parse().ok()?;
        let modes = read_text(self.0.join("etc/nvpmodel.conf")).unwrap_or_default();
        let name = modes
            .lines()
            .find_map(|line| line.strip_prefix(&format!("< POWER_MODEL ID={id} NAME="))?.split(' ').next());
        Some(name.map_or(id.to_string(), String::from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agx_orins_files_give_its_power_heat_clocks_and_mode() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), format!("{text}\n")).unwrap();
        };
        assert_eq!(
            (SensorSynchroniser(root.path()).read().watts, SensorSynchroniser(root.path()).power_mode()),
            (None, None)
        );
        for (chip, n, label) in
            [(1, 1, "VDD_GPU_SOC"), (1, 2, "VDD_CPU_CV"), (1, 3, "VIN_SYS_5V0"), (2, 2, "VDDQ_VDD2_1V8AO")]
        {
            for (file, value) in
                [(format!("in{n}_label"), label), (format!("in{n}_input"), "5000"), (format!("curr{n}_input"), "400")]
            {
                write(&format!("sys/class/hwmon/hwmon{chip}/{file}"), value);
            }
        }
        write("sys/class/thermal/thermal_zone0/temp", "48500");
        write("sys/class/thermal/thermal_zone1/temp", "-256000");
        write("sys/class/devfreq/17000000.gpu/cur_freq", "612000000");
        write("sys/class/devfreq/15340000.vic/cur_freq", "729600000");
        write("sys/class/devfreq/gpu-nvd-0/cur_freq", "1692000000");
        write("var/lib/nvpmodel/status", "pmode:0002 fmode:quiet");
        write("etc/nvpmodel.conf", "< POWER_MODEL ID=0 NAME=MAXN >\n< POWER_MODEL ID=2 NAME=MODE_30W >");
        let found = SensorSynchroniser(root.path()).read();
        assert_eq!((found.watts, found.celsius, found.gpu_mhz), (Some(6.0), Some(48.5), Some(612.0)));
        assert_eq!(SensorSynchroniser(root.path()).power_mode().as_deref(), Some("MODE_30W"));
    }
}
