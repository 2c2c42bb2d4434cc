"""What those who write clients rely on: schemas, `echo`, the examples and completions."""

import json
import sys

import jsonschema
import pytest

from support import (
    BINARY,
    EXAMPLES,
    ROOT,
    Running,
    call,
    cargo,
    check_rust_client,
    egosense,
    refusal,
    run,
    subscribe,
    wait_for,
)

SCHEMAS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "docs/schemas").glob("*.json")}


@pytest.fixture(scope="module")
def runtime():
    with Running("demo:", "--loop") as running:
        yield running.seen()


def test_the_published_schemas_are_the_programs():
    assert len(SCHEMAS) == 14
    for name, schema in SCHEMAS.items():
        assert json.loads(run(BINARY, "schema", name).stdout) == schema
        jsonschema.Draft202012Validator.check_schema(schema)


def test_real_messages_meet_their_schemas_and_wrong_ones_do_not(runtime, pan):
    query = {"text": "Pick up the ball", "id": 7, "watch": True, "pictures": True}
    with runtime.session() as session:
        watches = subscribe(session, "watch")
        answer = call(session, "query", query)
        messages = [answer, wait_for(watches, bool), call(session, "forget", {"from": 1e9})]
        assert call(session, "cancel", answer["watch"])
    messages += [runtime.next("motion", lambda motion: motion["movers"]), runtime.next("event"), runtime.next("status")]
    for message in messages + egosense("motion", pan, kind="summary"):
        validator = jsonschema.Draft202012Validator(SCHEMAS[message["type"]])
        validator.validate(message)
        assert not validator.is_valid(message | {"v": 2}) and not validator.is_valid({"v": 1, "type": message["type"]})
    jsonschema.validate(query | {"plan": answer["plan"]["tree"]}, SCHEMAS["query"])
    assert not jsonschema.Draft202012Validator(SCHEMAS["plan"]).is_valid({"module": "locate"})


def test_echo(runtime):
    found = egosense("echo", "motion", "--count", "3", "--connect", runtime.endpoint)
    assert [(one["type"], one["name"]) for one in found] == [("motion", "robot")] * 3
    assert "robot: demo: running" in run(BINARY, "echo", "status", "--count=1", "--connect", runtime.endpoint).stdout
    assert "no runtime is named other" in refusal("echo", "--name", "other", "--connect", runtime.endpoint, code=1)


def test_the_examples(runtime, coffee):
    python = run(sys.executable, ROOT / "examples/client.py", "Pick up the ball", runtime.endpoint).stdout
    assert python.count("the camera is") == 5 and "ball at" in python
    assert python.count("now in") >= 1 and "the watch has ended" in python and "alert: " in python
    assert egosense("alerts", "--connect", runtime.endpoint)[0]["alerts"] == []
    check_rust_client(EXAMPLES / "client", runtime)
    assert "I found the spoon" in run(EXAMPLES / "watch", coffee, "Hand me the spoon").stdout


CLIENT_ONLY = "--no-default-features", "--features", "client"


def test_the_client_feature_depends_on_no_gstreamer_sqlite_or_models():
    def crates(*flags):
        tree = run("cargo", "tree", "--locked", "--edges", "no-dev", "--prefix", "none", *flags, cwd=ROOT).stdout
        return {line.split()[0] for line in tree.splitlines()}

    heavy = {"gstreamer-sys", "glib-sys", "libsqlite3-sys", "ort", "tokenizers", "safetensors", "cudarc", "image"}
    assert heavy <= crates() and not heavy & crates(*CLIENT_ONLY)


@pytest.mark.full
def test_a_program_with_only_the_client_feature_asks_a_runtime(runtime):
    program = cargo("build", *CLIENT_ONLY, "--example", "client") / "debug/examples/client"
    assert "libgst" not in run("ldd", program).stdout
    check_rust_client(program, runtime)


def test_bash_completes_a_command_and_a_flag():
    for words, expected in [("egosense dep", "deploy"), ("egosense run --reco", "--record")]:
        script = f"""source <("$0" completions bash); COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}
            _egosense egosense "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}" """
        assert run("bash", "-c", script, BINARY).stdout.strip() == expected
