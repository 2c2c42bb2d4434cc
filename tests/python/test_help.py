"""What `--help` shows for each command, and that the flags which it leaves out are still accepted."""

import re
import subprocess

import pytest

from support import BINARY, ROOT, egosense, refusal, run

EVALUATION_SWITCHES = {"--exact", "--head", "--unmeasured", "--without"}


def help_of(command, flag="--help", **options):
    return run(BINARY, *command.split(), flag, **options).stdout


def sections(text):
    """The flags under each heading, in the order in which they are shown."""
    parts = re.split(r"^(\w[\w ]*):$", text, flags=re.MULTILINE)
    pattern = re.compile(r"^  (?:-\w, | {4})(--[\w-]+)", re.MULTILINE)
    return {heading: pattern.findall(body) for heading, body in zip(parts[1::2], parts[2::2], strict=True)}


def flags(text):
    return [flag for listed in sections(text).values() for flag in listed]


def commands_under(command):
    """`command`, and every command that its help leads to."""
    listing = help_of(command).partition("Commands:\n")[2].partition("\n\n")[0]
    names = [name for name in re.findall(r"^  (\w+)", listing, re.MULTILINE) if name != "help"]
    return [command, *(inner for name in names for inner in commands_under(f"{command} {name}".strip()))]


@pytest.fixture(scope="module")
def helps():
    """The help of every command, by what is typed after `egosense`."""
    found = {command: help_of(command) for command in commands_under("")}
    assert {"", "run", "eval", "eval generate"} <= found.keys()
    return found


def test_the_top_level_lists_the_commands_and_says_where_the_settings_are(helps):
    assert set(flags(helps[""])) == {"--json", "--config", "--profile", "--help", "--version"}
    assert "COMMAND --help" in helps[""] and "docs/configuration.md" in helps[""]


@pytest.mark.parametrize("backend", ["", "cpu"])
@pytest.mark.parametrize("command", ["", "eval"])
def test_a_missing_command_shows_the_help_even_if_a_variable_sets_something(helps, command, backend):
    done = run(BINARY, *command.split(), env={"EGOSENSE_BACKEND": backend}, check=False)
    assert done.returncode == 2 and "Commands:" in done.stderr
    assert flags(done.stderr) == flags(helps[command])


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("motion", "--events"),
        ("bench", "--duration --out --budget --compare"),
        ("forget", "--all --from --to --last --name --connect --timeout"),
        ("stream", "--loop --listen --connect --record --microphone --speak --key --quality"),
        ("eval grounded", "--ablate --every-plan"),
    ],
)
def test_a_commands_own_flags_come_first(helps, command, own):
    assert sections(helps[command])["Options"] == [*own.split(), "--json", "--help"]
    assert flags(helps[command])[0] == own.split()[0]


@pytest.mark.parametrize(
    ("command", "shown", "absent"),
    [
        ("run", "--web --ros --rotate --model --detect --memory --wake --reasoner --zenoh-config", ""),
        ("ask", "--source --model --memory --voice --topic --reasoner", "--resolution --detect --wait-for-source"),
        ("stream", "--resolution --rotate --zenoh-config", "--backend --model --memory --calibration --voice"),
        ("motion", "--model --still-speed --calibration --fps", "--detector --memory --reasoner --zenoh-config"),
        ("parse", "--reader --backend", "--model --detector --rotate --memory"),
        ("bench", "--model --memory-budget", "--memory --zenoh-config"),
        ("forget", "--memory --zenoh-config", "--model --memory-budget"),
        ("deploy", "--config --model --voice", "--backend --rotate"),
        ("eval tasks", "--detector --reasoner --exact --without", "--memory --voice --zenoh-config --unmeasured"),
        ("eval motion", "--head --unmeasured --still-speed", "--memory --resolution"),
    ],
)
def test_a_command_shows_only_the_settings_that_affect_it(helps, command, shown, absent):
    listed = set(flags(helps[command]))
    assert set(shown.split()) <= listed and not set(absent.split()) & listed


def test_commands_that_read_no_setting_show_none(helps):
    assert flags(helps["cameras"]) == flags(helps["schema"]) == ["--json", "--help"]
    assert flags(helps["completions"]) == flags(helps["eval"]) == ["--help"]


def test_settings_are_under_headings(helps):
    listed = sections(helps["run"])
    expected = {
        "Source": "--rotate",
        "Models": "--backend",
        "Motion": "--still-speed",
        "Memory": "--memory",
        "Speech": "--wake",
        "ROS 2": "--ros-depth",
        "Reasoner": "--reasoner",
        "Zenoh": "--zenoh-config",
    }
    assert all(flag in listed[heading] for heading, flag in expected.items())


def test_evaluation_switches_are_shown_only_for_eval(helps):
    for command, text in helps.items():
        assert command.startswith("eval ") or not EVALUATION_SWITCHES & set(flags(text)), command
    assert set(sections(helps["eval questions"])["Evaluation"]) == EVALUATION_SWITCHES


def test_every_way_of_asking_for_help_shows_the_same_flags(helps):
    for command, text in helps.items():
        assert run(BINARY, "help", *command.split()).stdout == text
        assert flags(help_of(command, "-h")) == flags(text)
    assert run(BINARY, "eval", "help", "tasks").stdout == helps["eval tasks"]
    assert help_of("--head paper parse --rotate 90", env={"EGOSENSE_EXACT": "true"}) == helps["parse"]


def test_every_setting_is_in_some_help_and_in_the_manual(helps):
    # The completions of a command that has no flag of its own list exactly the global ones.
    script = run(BINARY, "completions", "fish").stdout
    settings = {f"--{name}" for name in re.findall(r'using_subcommand cameras" -l ([\w-]+)', script)} - {"--json"}
    assert len(settings) > 40 and EVALUATION_SWITCHES <= settings
    assert settings <= {flag for text in helps.values() for flag in flags(text)}
    assert settings <= set(re.findall(r"--[\w-]+", (ROOT / "docs/configuration.md").read_text()))


def test_hidden_flags_are_accepted_before_and_after_any_command(helps, tmp_path):
    hidden = ["--exact", "--head", "paper", "--without", "check", "--unmeasured", "--detect", "cup", "--wake", "robot"]
    schema = egosense("schema", "motion")
    assert egosense(*hidden, "schema", "motion") == egosense("schema", "motion", *hidden) == schema
    for command, text in helps.items():
        assert run(BINARY, *command.split(), *hidden, "--help").stdout == text
    # The value is refused by its own check, so it has reached the settings.
    command = ["eval", "tasks", tmp_path]
    for place in range(len(command) + 1):
        assert "1 to 16 names" in refusal(*command[:place], "--detect", "?", *command[place:], code=2)


def test_hidden_settings_are_read_from_variables_and_the_file(tmp_path):
    (tmp_path / "robot.toml").write_text('head = "paper"\nexact = true\nrotate = 45')
    assert "0, 90, 180 or 270" in refusal("cameras", "--config", tmp_path / "robot.toml", code=2)
    assert "0, 90, 180 or 270" in refusal("cameras", env={"EGOSENSE_ROTATE": "45"}, code=2)


def test_a_misspelt_hidden_flag_gets_a_suggestion():
    done = run(BINARY, "ask", "Find it", "--unmeasure", check=False)
    assert done.returncode == 2 and "a similar argument exists: '--unmeasured'" in done.stderr


@pytest.mark.parametrize("args", ["--help", "--version", "run -h", "help eval tasks"])
def test_help_that_cannot_be_written_is_a_failure(args):
    with open("/dev/full", "w") as full:
        done = subprocess.run([BINARY, *args.split()], stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert done.returncode == 1 and "standard output" in done.stderr
