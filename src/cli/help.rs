//! What each command's `--help` shows.
//!
//! Every setting is a global flag, which is accepted before or after any command. A command's help shows its own flags
//! first, and then only the settings that affect it, under the headings of [`GROUPS`].

use clap::{Arg, Command};

/// Global flags that are shown together, and for the same commands.
struct Group {
    heading: Option<&'static str>,
    /// Long names, in the order in which they are shown.
    flags: &'static [&'static str],
    /// Lists of commands, each written as it is typed after `egosense`.
    shown_for: &'static [&'static [&'static str]],
}

/// `egosense` itself, with no command.
const TOP_LEVEL: &str = "";
/// The commands that run the whole pipeline on one source.
const PIPELINE: &[&str] = &["run", "ask", "bench"];
/// The `eval` commands that ask questions about videos, which may be about motion.
const EVAL_QUESTIONS: &[&str] = &["eval motion", "eval conversation", "eval grounded", "eval questions"];
/// The `eval` commands that give tasks.
const EVAL_TASKS: &[&str] = &["eval tasks", "eval fit"];
/// The `eval` commands that make a data set.
const EVAL_DATA: &[&str] = &["eval draft", "eval generate"];
/// The commands that fetch, check or copy every model.
const INSTALLATION: &[&str] = &["models", "doctor", "deploy"];
/// The commands that only talk to a running runtime.
const CLIENTS: &[&str] = &["alerts", "mcp", "forget", "echo"];

/// Every global flag, in the order of the help's headings.
const GROUPS: &[Group] = &[
    Group {
        heading: None,
        flags: &["json"],
        shown_for: &[
            PIPELINE,
            EVAL_QUESTIONS,
            EVAL_TASKS,
            &[
                TOP_LEVEL, "stream", "parse", "motion", "alerts", "forget", "echo", "schema", "doctor", "cameras",
                "deploy",
            ],
        ],
    },
    Group {
        heading: Some("Source"),
        flags: &["resolution", "camera-format", "hardware-decoding"],
        shown_for: &[&["run", "stream", "motion", "bench"]],
    },
    Group {
        heading: Some("Source"),
        flags: &["fps", "rotate", "mirror"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, EVAL_DATA, &["stream", "motion"]],
    },
    Group { heading: Some("Source"), flags: &["wait-for-source"], shown_for: &[&["run", "stream"]] },
    Group {
        heading: Some("Models"),
        flags: &["backend"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, EVAL_DATA, &["motion", "parse", "models", "doctor"]],
    },
    Group {
        heading: Some("Models"),
        flags: &["model"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, EVAL_DATA, INSTALLATION, &["motion"]],
    },
    Group {
        heading: Some("Models"),
        flags: &["detector", "verifier"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, INSTALLATION, &["eval draft"]],
    },
    Group {
        heading: Some("Models"),
        flags: &["reader"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, INSTALLATION, &["parse"]],
    },
    Group {
        heading: Some("Models"),
        flags: &["adapter"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, &["eval draft", "parse", "models"]],
    },
    Group {
        heading: Some("Models"),
        flags: &["model-dir"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, EVAL_DATA, INSTALLATION, &["motion", "parse"]],
    },
    Group {
        heading: Some("Models"),
        flags: &["ram"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, &["eval draft", "models"]],
    },
    Group { heading: Some("Detection"), flags: &["detect"], shown_for: &[&["run", "bench"]] },
    Group {
        heading: Some("Detection"),
        flags: &["names", "scores"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, &["eval draft"]],
    },
    Group {
        heading: Some("Motion"),
        flags: &["still-speed", "calibration", "mask"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, EVAL_DATA, &["motion"]],
    },
    Group { heading: Some("Memory"), flags: &["memory"], shown_for: &[&["run", "ask", "forget"]] },
    Group {
        heading: Some("Memory"),
        flags: &["memory-budget"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, &["eval draft"]],
    },
    Group { heading: Some("Speech"), flags: &["speech-model", "voice"], shown_for: &[PIPELINE, INSTALLATION] },
    Group { heading: Some("Speech"), flags: &["wake"], shown_for: &[&["run", "ask"]] },
    Group { heading: Some("ROS 2"), flags: &["topic"], shown_for: &[PIPELINE, &["stream", "motion"]] },
    Group {
        heading: Some("ROS 2"),
        flags: &["ros-depth", "ros-camera-info", "ros-pose", "ros-pose-frame", "ros-optical-frame"],
        shown_for: &[PIPELINE],
    },
    Group {
        heading: Some("Reasoner"),
        flags: &["reasoner", "reasoner-model", "reasoner-timeout"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS],
    },
    Group {
        heading: Some("Zenoh"),
        flags: &["zenoh-config"],
        shown_for: &[CLIENTS, &["run", "stream", "ask", "doctor"]],
    },
    // These switches work in other commands too, but they exist to compare baselines.
    Group {
        heading: Some("Evaluation"),
        flags: &["exact", "head"],
        shown_for: &[EVAL_QUESTIONS, EVAL_TASKS, EVAL_DATA],
    },
    Group { heading: Some("Evaluation"), flags: &["without"], shown_for: &[EVAL_QUESTIONS, EVAL_TASKS] },
    Group { heading: Some("Evaluation"), flags: &["unmeasured"], shown_for: &[EVAL_QUESTIONS] },
    Group {
        heading: Some("Configuration"),
        flags: &["config"],
        shown_for: &[
            PIPELINE,
            EVAL_QUESTIONS,
            EVAL_TASKS,
            EVAL_DATA,
            INSTALLATION,
            CLIENTS,
            &[TOP_LEVEL, "stream", "motion", "parse"],
        ],
    },
    Group {
        heading: Some("Configuration"),
        flags: &["profile"],
        shown_for: &[PIPELINE, EVAL_QUESTIONS, EVAL_TASKS, EVAL_DATA, INSTALLATION, &[TOP_LEVEL, "stream", "motion"]],
    },
];

/// The display order of the first global flag. clap numbers a command's own flags from 0, and gives `--help` 999.
const FIRST_DISPLAY_ORDER: usize = 500;

/// The help of a global flag that has a meaning of its own in one command.
fn specific_help(command: &str, flag: &str) -> Option<&'static str> {
    match (command, flag) {
        ("ask", "memory") => Some("Answer from the memory stored in this folder, after adding --source to it if given"),
        ("forget", "memory") => Some("Erase from the memory stored in this folder, instead of from a running runtime"),
        ("deploy", "config") => {
            Some("Install this TOML file as the robot's configuration, and copy the models it names")
        }
        _ => None,
    }
}

/// The text at the end of a command's help.
fn footer(command: &str) -> Option<&'static str> {
    match command {
        TOP_LEVEL => Some(
            "Run `egosense COMMAND --help` for a command's options and the settings that affect it.\n\
             The full list of settings is in the manual, in docs/configuration.md.",
        ),
        "eval" => Some("Run `egosense eval COMMAND --help` for a command's options and the settings that affect it."),
        "ask" => Some(
            "A running runtime keeps the settings that it started with, so most of the settings above apply only with \
             --source or --memory.",
        ),
        _ => None,
    }
}

/// Arranges the help of `cli` and of every command under it. The result accepts the same arguments as `cli`.
///
/// Its global flags ignore the environment. clap counts a variable as an argument, and would then answer a bare
/// `egosense` with a usage error instead of the help.
pub fn arrange(cli: Command) -> Command {
    let globals: Vec<Arg> =
        cli.get_arguments().filter(|arg| arg.is_global_set()).map(|arg| arg.clone().env(None)).collect();
    arrange_command(cli, TOP_LEVEL, &globals)
}

/// Gives a command its own copy of each global flag, shown or hidden. clap then does not add the parent's copy.
fn arrange_command(mut command: Command, path: &str, globals: &[Arg]) -> Command {
    let flags = GROUPS.iter().flat_map(|group| group.flags.iter().map(move |flag| (group, *flag)));
    for (display_order, (group, flag)) in (FIRST_DISPLAY_ORDER..).zip(flags) {
        let Some(global) = globals.iter().find(|arg| arg.get_long() == Some(flag)) else { continue };
        let is_shown = group.shown_for.iter().any(|commands| commands.contains(&path));
        let mut arg = global.clone().help_heading(group.heading).display_order(display_order).hide(!is_shown);
        if let Some(help) = specific_help(path, flag) {
            arg = arg.help(help).long_help(None);
        }
        command = if path == TOP_LEVEL { command.mut_arg(global.get_id(), |_| arg) } else { command.arg(arg) };
    }
    if let Some(footer) = footer(path) {
        command = command.after_help(footer);
    }
    command.mut_subcommands(|subcommand| {
        let path = child_path(path, &subcommand);
        arrange_command(subcommand, &path, globals)
    })
}

fn child_path(parent: &str, child: &Command) -> String {
    if parent == TOP_LEVEL { child.get_name().into() } else { format!("{parent} {}", child.get_name()) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::CommandFactory;

    use super::*;
    use crate::cli::args::Cli;

    fn paths(command: &Command, path: &str) -> Vec<String> {
        let children = command.get_subcommands().flat_map(|child| paths(child, &child_path(path, child)));
        children.chain([path.to_owned()]).collect()
    }

    #[test]
    fn every_setting_is_in_exactly_one_group() {
        let cli = Cli::command();
        let mut flags: Vec<&str> = cli.get_arguments().filter_map(Arg::get_long).collect();
        let mut grouped: Vec<&str> = GROUPS.iter().flat_map(|group| group.flags).copied().collect();
        flags.sort();
        grouped.sort();
        assert_eq!(flags, grouped, "add each field of `Settings` to one of the GROUPS in src/cli/help.rs");
        assert!(cli.get_arguments().all(Arg::is_global_set));
        assert!(GROUPS.iter().all(|group| !group.shown_for.concat().is_empty()));
    }

    #[test]
    fn the_groups_name_every_command_and_no_other() {
        let commands = paths(&Cli::command(), TOP_LEVEL);
        let mut named: BTreeSet<&str> = GROUPS.iter().flat_map(|group| group.shown_for.concat()).collect();
        // No global flag affects these.
        named.extend(["eval", "completions"]);
        assert_eq!(named, commands.iter().map(String::as_str).collect());
    }

    #[test]
    fn the_arranged_commands_are_well_formed() {
        arrange(Cli::command()).debug_assert();
    }
}
