//! The `egosense` command.

fn main() -> std::process::ExitCode {
    egosense::cli::main()
}
