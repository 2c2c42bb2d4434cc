//! Commands on the robot, by way of the user's own `ssh` and its configuration.

use std::io::{IsTerminal, Read};
use std::process::{Command, Stdio};

use crate::{Error, Result};

/// What `ssh` exits with when it fails itself.
const NO_CONNECTION: i32 = 255;

/// All commands share one connection, so a password is asked for once.
pub struct Ssh {
    destination: String,
    options: Vec<String>,
    socket: tempfile::TempDir,
}

/// One word of a shell command, whatever is in it.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Ssh {
    pub fn new(destination: &str, options: &[String]) -> Result<Self> {
        let socket = tempfile::tempdir().map_err(Error::at("a temporary folder"))?;
        Ok(Self { destination: destination.into(), options: options.into(), socket })
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new("ssh");
        let socket = format!("ControlPath=\"{}/s\"", self.socket.path().display());
        // Of two values for an option, the first holds.
        let ours = ["ControlMaster=auto", "ControlPersist=60", "ConnectTimeout=15", "ServerAliveInterval=15", &socket];
        command.args(self.options.iter().map(String::as_str).chain(ours).flat_map(|option| ["-o", option]));
        command.args(flags).args(["--", &self.destination]);
        command
    }

    fn outcome(&self, doing: &str, status: std::io::Result<std::process::ExitStatus>) -> Result<()> {
        Err(Error::Bus(match status {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) if status.code() == Some(NO_CONNECTION) => format!("cannot reach {} over ssh", self.destination),
            Ok(_) => format!("{doing} failed on {}; its own words are above", self.destination),
            Err(error) => format!("ssh cannot be run: {error}"),
        }))
    }

    /// Runs `script` with `input`, and gives what it prints.
    pub fn run(&self, doing: &str, script: &str, mut input: impl Read) -> Result<String> {
        let mut printed = Vec::new();
        let mut command = self.command(&["-T"]);
        let child =
            command.arg(format!("sh -ec {}", quote(script))).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let done = child.and_then(|mut child| {
            // If this fails the script has ended or will find its input short, and its status says so.
            let _ = child.stdin.take().map(|mut pipe| std::io::copy(&mut input, &mut pipe));
            child.wait_with_output().map(|output| (printed = output.stdout, output.status).1)
        });
        self.outcome(doing, done).map(|()| String::from_utf8_lossy(&printed).into())
    }

    /// Runs `script` on the user's terminal, where `sudo` can ask for a password.
    pub fn attend(&self, doing: &str, script: &str) -> Result<()> {
        let mut command = self.command(&[if std::io::stdin().is_terminal() { "-t" } else { "-nT" }]);
        self.outcome(doing, command.arg(format!("sh -ec {}", quote(script))).stdout(std::io::stderr()).status())
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        let _ = self.command(&["-O", "exit"]).stderr(Stdio::null()).status();
    }
}
