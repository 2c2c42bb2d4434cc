//! Runs commands on the robot, with the user's own `ssh` and its configuration.

use std::io::{IsTerminal, Read};
use std::process::{Command, ExitStatus, Stdio};

use crate::{Error, Result};

/// The exit code with which `ssh` reports its own failure, as opposed to the remote command's.
const NO_CONNECTION: i32 = 255;

/// All commands share one multiplexed connection, so a password is asked for once.
pub struct Ssh {
    destination: String,
    options: Vec<String>,
    socket_folder: tempfile::TempDir,
}

/// Quotes any text as a single shell word.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Ssh {
    pub fn new(destination: &str, options: &[String]) -> Result<Self> {
        let socket_folder = tempfile::tempdir().map_err(Error::at("a temporary folder"))?;
        Ok(Self { destination: destination.into(), options: options.into(), socket_folder })
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new("ssh");
        let control_path = format!("ControlPath=\"{}/s\"", self.socket_folder.path().display());
        // ssh takes the first value of a repeated option, so the user's options override these.
        let defaults =
            ["ControlMaster=auto", "ControlPersist=60", "ConnectTimeout=15", "ServerAliveInterval=15", &control_path];
        command.args(self.options.iter().map(String::as_str).chain(defaults).flat_map(|option| ["-o", option]));
        command.args(flags).args(["--", &self.destination]);
        command
    }

    /// Turns a failure into an error that names the `action`, such as "copying".
    fn check_status(&self, action: &str, status: ExitStatus) -> Result<()> {
        if status.success() {
            Ok(())
        } else if status.code() == Some(NO_CONNECTION) {
            Err(Error::Bus(format!("cannot reach {} over ssh", self.destination)))
        } else {
            Err(Error::Bus(format!("{action} failed on {}; its own words are above", self.destination)))
        }
    }

    /// Runs `script` with `input` as its stdin, and returns its stdout.
    pub fn run(&self, action: &str, script: &str, mut input: impl Read) -> Result<String> {
        let mut command = self.command(&["-T"]);
        command.arg(format!("sh -ec {}", quote(script))).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().map_err(cannot_run)?;
        if let Some(mut stdin) = child.stdin.take() {
            // If this fails, the script has ended or will find its input cut short, and its exit status says so.
            let _ = std::io::copy(&mut input, &mut stdin);
        }
        let output = child.wait_with_output().map_err(cannot_run)?;
        self.check_status(action, output.status)?;
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    /// Runs `script` on the user's terminal, where `sudo` can ask for a password.
    pub fn run_interactive(&self, action: &str, script: &str) -> Result<()> {
        let terminal_flag = if std::io::stdin().is_terminal() { "-t" } else { "-nT" };
        let mut command = self.command(&[terminal_flag]);
        command.arg(format!("sh -ec {}", quote(script))).stdout(std::io::stderr());
        let status = command.status().map_err(cannot_run)?;
        self.check_status(action, status)
    }
}

fn cannot_run(error: std::io::Error) -> Error {
    Error::Bus(format!("ssh cannot be run: {error}"))
}

impl Drop for Ssh {
    fn drop(&mut self) {
        let _ = self.command(&["-O", "exit"]).stderr(Stdio::null()).status();
    }
}
