//! Installs a release on a robot. Files are staged as the ssh user; `targets/install` does the rest as root.

mod release;
mod ssh;

use std::collections::BTreeMap;
use std::io::{Read, empty};
use std::path::PathBuf;

use release::Release;
use serde::Serialize;
use ssh::{Ssh, quote};

use crate::{Error, Result, Settings, cache};

/// The staging folder on the robot, as a shell word. A file that is already complete there is not sent again.
const STAGING_FOLDER: &str = "\"$HOME\"/.cache/egosense-deploy";
/// The configuration for a robot that has none yet.
const DEFAULT_CONFIG: &str = include_str!("../../targets/egosense.toml");
const INSTALL_SCRIPT: &str = include_str!("../../targets/install");
const SYSTEMD_UNIT: &str = include_str!("../../targets/egosense.service");

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "robot")]
pub struct Options {
    /// USER@HOST, or a host of your ssh configuration. The user must be root, or able to use sudo.
    destination: String,
    /// Say what would be done, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// The program to install, for a robot of another architecture [default: this one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Passed to ssh, as in -o Port=2222.
    #[arg(short = 'o', long, value_name = "OPTION")]
    ssh_option: Vec<String>,
    /// Install under this folder of the robot, as into a system image.
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: String,
}

/// What a deployment did, or what a dry run would do.
#[derive(Serialize)]
pub struct Deployment {
    pub destination: String,
    pub dry_run: bool,
    pub release: String,
    /// The release that the robot had before.
    pub replaces: Option<String>,
    pub replaces_config: bool,
    /// The files that the robot lacked, and their sizes in bytes.
    pub sent: BTreeMap<String, u64>,
}

/// What is on the robot before the deployment.
struct RobotState {
    architecture: String,
    current_release: Option<String>,
    /// The names of the installed and staged files. A release's files are named by their SHA-256.
    files: Vec<String>,
}

impl RobotState {
    /// `root` must be quoted for the shell.
    fn fetch(ssh: &Ssh, root: &str) -> Result<Self> {
        // Each line has a prefix, since a login script may print too.
        let script = format!(
            "echo machine $(uname -m); echo release $(readlink {root}/opt/egosense/current)
             for name in $(ls {root}/opt/egosense/files 2>/dev/null; ls {STAGING_FOLDER} 2>/dev/null); do echo has $name; done"
        );
        let output = ssh.run("looking around", &script, empty())?;
        let values = |prefix: &'static str| output.lines().filter_map(move |line| line.strip_prefix(prefix));
        Ok(Self {
            architecture: values("machine ").next().unwrap_or("of no known kind").into(),
            current_release: values("release releases/").next().map(String::from),
            files: values("has ").map(String::from).collect(),
        })
    }
}

/// Copies `content` into the staging folder. It gets its `name` only once it has arrived and matches `sha256`, if given.
fn upload(ssh: &Ssh, name: &str, sha256: Option<&str>, content: impl Read) -> Result<()> {
    let verify = match sha256 {
        Some(hash) => format!("echo '{hash}  part' | sha256sum --check --quiet >&2;"),
        None => String::new(),
    };
    let script =
        format!("umask 077; mkdir -p {STAGING_FOLDER}; cd {STAGING_FOLDER}; cat >part; {verify} mv part {name}");
    ssh.run("copying", &script, content)?;
    Ok(())
}

/// Copies the files that the robot lacks, and runs the install script there. `config`, if given, replaces its configuration.
pub fn deploy(
    options: &Options,
    settings: &Settings,
    config: Option<&[u8]>,
    bar: &indicatif::ProgressBar,
) -> Result<Deployment> {
    let Options { destination, dry_run, binary, ssh_option, root } = options;
    if !root.starts_with('/') {
        return Err(Error::Setting(format!("--root {root} must start with /")));
    }
    let program = match binary {
        Some(path) => path.clone(),
        None => std::env::current_exe().map_err(Error::at("this program"))?,
    };
    let architecture = release::architecture(&program)?;
    let root = quote(root.trim_end_matches('/'));
    let ssh = Ssh::new(destination, ssh_option)?;
    let robot = RobotState::fetch(&ssh, &root)?;
    if robot.architecture != architecture {
        return Err(Error::Setting(format!(
            "{destination} is {}, and {} is for {architecture}; build one with targets/cross, and give it with --binary",
            robot.architecture,
            program.display()
        )));
    }

    let release = Release::gather(&program, architecture, settings, !dry_run)?;
    let checksums = release.checksum_list();
    let content_hash = cache::key(&[checksums.as_bytes(), INSTALL_SCRIPT.as_bytes()]);
    let missing: Vec<_> = release.files.iter().filter(|(_, file)| !robot.files.contains(&file.sha256)).collect();
    let mut sizes = BTreeMap::new();
    for &(name, file) in &missing {
        let metadata = file.local_path.metadata().map_err(Error::at(&file.local_path))?;
        sizes.insert(name.clone(), metadata.len());
    }
    let deployment = Deployment {
        destination: destination.clone(),
        dry_run: *dry_run,
        release: format!("{}-{content_hash}", env!("CARGO_PKG_VERSION")),
        replaces: robot.current_release,
        replaces_config: config.is_some(),
        sent: sizes,
    };
    if *dry_run {
        return Ok(deployment);
    }

    bar.set_length(deployment.sent.values().sum());
    for (_, file) in missing {
        let content = std::fs::File::open(&file.local_path).map_err(Error::at(&file.local_path))?;
        upload(&ssh, &file.sha256, Some(&file.sha256), bar.wrap_read(content))?;
    }
    bar.finish_and_clear();
    let model = toml::Value::from(&*settings.model);
    let first_config = format!("{DEFAULT_CONFIG}\n# The one that was deployed.\nmodel = {model}\n");
    upload(&ssh, "install", None, INSTALL_SCRIPT.as_bytes())?;
    upload(&ssh, "egosense.service", None, SYSTEMD_UNIT.as_bytes())?;
    upload(&ssh, "list", None, checksums.as_bytes())?;
    upload(&ssh, "first.toml", None, first_config.as_bytes())?;
    if let Some(config) = config {
        upload(&ssh, "given.toml", None, config)?;
    }

    let id = &deployment.release;
    let config_name = if config.is_some() { "given.toml" } else { "" };
    let script =
        format!("cd {STAGING_FOLDER}; [ $(id -u) = 0 ] || as=sudo; $as bash install {root} {id} {config_name}");
    ssh.run_interactive("installing", &script)?;
    Ok(deployment)
}
