//! Puts a release on a robot. Files are staged as the ssh user; `targets/install` does the rest as root.

mod release;
mod ssh;

use std::collections::BTreeMap;
use std::io::{Read, empty};
use std::path::PathBuf;

use release::Release;
use serde::Serialize;
use ssh::{Ssh, quote};

use crate::{Error, Result, Settings, cache};

/// Where files wait, under the ssh user's home. One that is whole there is not sent again.
const STAGE: &str = "\"$HOME\"/.cache/egosense-deploy";
const FIRST_CONFIG: &str = include_str!("../../targets/egosense.toml");
const FILES: [(&str, &str); 2] = [
    ("install", include_str!("../../targets/install")),
    ("egosense.service", include_str!("../../targets/egosense.service")),
];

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

/// What was done, or would be.
#[derive(Serialize)]
pub struct Deployment {
    pub destination: String,
    pub dry_run: bool,
    pub release: String,
    /// The release that it had.
    pub replaces: Option<String>,
    pub replaces_config: bool,
    /// The files that it lacked, and their sizes.
    pub sent: BTreeMap<String, u64>,
}

/// `config` takes the place of the robot's, if it is given.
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
    let program = binary.clone().map_or_else(std::env::current_exe, Ok).map_err(Error::at("this program"))?;
    let machine = release::machine(&program)?;
    let root = quote(root.trim_end_matches('/'));
    let ssh = Ssh::new(destination, ssh_option)?;
    // Each line is marked, since a login script may print too.
    let look = format!(
        "echo machine $(uname -m); echo release $(readlink {root}/opt/egosense/current)
         for name in $(ls {root}/opt/egosense/files 2>/dev/null; ls {STAGE} 2>/dev/null); do echo has $name; done"
    );
    let state = ssh.run("looking around", &look, empty())?;
    let said = |mark: &'static str| state.lines().filter_map(move |line| line.strip_prefix(mark));
    let theirs = said("machine ").next().unwrap_or("of no known kind");
    if theirs != machine {
        return Err(Error::Setting(format!(
            "{destination} is {theirs}, and {} is for {machine}; build one with targets/cross, and give it with --binary",
            program.display()
        )));
    }

    let release = Release::gather(&program, machine, settings, !dry_run)?;
    let list = release.list();
    let mut lacking = BTreeMap::new();
    for (name, (path, hash)) in release.0.iter().filter(|(_, (_, hash))| !said("has ").any(|known| known == hash)) {
        lacking.insert(name.clone(), (path, hash, path.metadata().map_err(Error::at(path))?.len()));
    }
    let deployment = Deployment {
        destination: destination.clone(),
        dry_run: *dry_run,
        release: format!("{}-{}", env!("CARGO_PKG_VERSION"), cache::key(&[list.as_bytes(), FILES[0].1.as_bytes()])),
        replaces: said("release releases/").next().map(String::from),
        replaces_config: config.is_some(),
        sent: lacking.iter().map(|(name, (.., size))| (name.clone(), *size)).collect(),
    };
    if *dry_run {
        return Ok(deployment);
    }

    let stage = |name: &str, hash: Option<&String>, content: &mut dyn Read| {
        let check = hash.map_or(String::new(), |hash| format!("echo '{hash}  part' | sha256sum --check --quiet >&2;"));
        ssh.run(
            "copying",
            &format!("umask 077; mkdir -p {STAGE}; cd {STAGE}; cat >part; {check} mv part {name}"),
            content,
        )
    };
    bar.set_length(deployment.sent.values().sum());
    for (path, hash, _) in lacking.into_values() {
        stage(hash, Some(hash), &mut bar.wrap_read(std::fs::File::open(path).map_err(Error::at(path))?))?;
    }
    bar.finish_and_clear();
    let first =
        format!("{FIRST_CONFIG}\n# The one that was deployed.\nmodel = {}\n", toml::Value::from(&*settings.model));
    let texts = FILES
        .map(|(name, text)| (name, text.as_bytes()))
        .into_iter()
        .chain([("list", list.as_bytes()), ("first.toml", first.as_bytes())]);
    for (name, mut text) in texts.chain(config.map(|config| ("given.toml", config))) {
        stage(name, None, &mut text)?;
    }
    let id = &deployment.release;
    let given = if config.is_some() { "given.toml" } else { "" };
    ssh.attend(
        "installing",
        &format!("cd {STAGE}; [ $(id -u) = 0 ] || as=sudo; $as bash install {root} {id} {given}"),
    )?;
    Ok(deployment)
}
