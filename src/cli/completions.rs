//! `egosense completions`.

use clap::CommandFactory;

use super::args::Cli;
use super::output::Output;
use crate::Result;

/// Prints a script that completes every accepted flag, including those that a command's `--help` leaves out.
pub fn run(shell: clap_complete::Shell, output: Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "egosense", &mut script);
    output.line(&String::from_utf8_lossy(&script))
}
