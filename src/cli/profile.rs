//! Device profiles: the default settings of each kind of device, from the TOML files in `targets/`.

use serde::Deserialize;

use crate::{Error, Result};

pub const NAMES: [&str; 5] = ["orin-nano", "orin-nx", "agx-orin", "thor", "cpu"];
/// The profiles' files, in the order of [`NAMES`].
const FILES: [&str; 5] = [
    include_str!("../../targets/orin-nano.toml"),
    include_str!("../../targets/orin-nx.toml"),
    include_str!("../../targets/agx-orin.toml"),
    include_str!("../../targets/thor.toml"),
    include_str!("../../targets/cpu.toml"),
];
/// The device tree's NUL-terminated `compatible` strings, which name the board, the module and the chip.
const COMPATIBLE_PATH: &str = "/proc/device-tree/compatible";

#[derive(Deserialize)]
pub struct Profile {
    #[serde(skip)]
    pub name: &'static str,
    /// Prefixes of the `compatible` strings that identify the device. The last profile has none, and matches any device.
    detect: Vec<String>,
    pub settings: toml::Table,
}

impl Profile {
    /// The profile with this name, or else the one that matches this device.
    pub fn find(name: Option<&str>) -> Result<Self> {
        Self::choose(name, &std::fs::read_to_string(COMPATIBLE_PATH).unwrap_or_default())
    }

    fn matches_device(&self, compatible: &str) -> bool {
        let is_present = |prefix: &String| compatible.split('\0').any(|name| name.starts_with(prefix));
        self.detect.is_empty() || self.detect.iter().any(is_present)
    }

    fn choose(wanted: Option<&str>, compatible: &str) -> Result<Self> {
        for (name, text) in NAMES.into_iter().zip(FILES) {
            let profile = Self { name, ..crate::text::toml(text).map_err(Error::Setting)? };
            let is_chosen = match wanted {
                Some(wanted) => wanted == name,
                None => profile.matches_device(compatible),
            };
            if is_chosen {
                return Ok(profile);
            }
        }
        Err(Error::Setting(format!(
            "there is no profile {:?}; there are {}",
            wanted.unwrap_or_default(),
            NAMES.join(", ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jetson_is_known_by_its_module_and_not_by_its_carrier() {
        for (compatible, name) in [
            ("nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0", "orin-nano"),
            ("nvidia,p3768-0000+p3767-0000\0nvidia,p3767-0000\0nvidia,tegra234\0", "orin-nx"),
            ("nvidia,p3737-0000+p3701-0005\0nvidia,p3701-0005\0nvidia,tegra234\0", "agx-orin"),
            ("nvidia,p4071-0000+p3834-0008\0nvidia,p3834-0008\0nvidia,tegra264\0", "thor"),
            ("raspberrypi,5-model-b\0brcm,bcm2712\0", "cpu"),
            ("", "cpu"),
        ] {
            assert_eq!(Profile::choose(None, compatible).unwrap().name, name);
        }
    }
}
