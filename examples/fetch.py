"""The planner of docs/tutorial.md. It asks a runtime what a task needs, and prints the steps that fetch it.

pip install eclipse-zenoh
python examples/fetch.py "Bring me the spoon" tcp/127.0.0.1:7447
"""

import json
import sys
from typing import Any

import zenoh

# Below this score the planner does not act. docs/evaluation.md shows how often each range of scores is right.
MIN_SCORE = 0.5
# Zenoh's own timeout is 10 s, which a query on a CPU can outlast.
TIMEOUT_S = 120


def ask(session: zenoh.Session, task: str) -> Any:
    """Returns the answer of the first runtime that replies."""
    for reply in session.get("egosense/*/query", payload=json.dumps({"text": task}), timeout=TIMEOUT_S):
        text = reply.result.payload.to_string()
        return json.loads(text) if reply.ok else sys.exit(text)
    sys.exit("No runtime replied.")


def plan(answer: Any) -> list[str]:
    """Returns the steps that fetch the answer's first object. It exits if the answer is not safe to act on."""
    # An answer that is not `found` may still hold objects, such as the destination of a missing target.
    if answer["status"] != "found" or answer["intent"] != "find":
        sys.exit("There is nothing to fetch.")
    target = answer["objects"][0]
    label = target["label"]
    if target["score"] < MIN_SCORE:
        sys.exit(f"The {label} scores only {target['score']:.2f}; look again before fetching it.")
    if target["gone"]:
        sys.exit(f"The {label} is no longer where it was seen.")
    if "place" not in target:
        sys.exit(f"The {label} has no place in the map; that needs depth and poses.")

    frame = target["place"]["frame"]
    x, y, z = target["place"]["point"]
    return [
        f"navigate to within reach of x={x:.2f} y={y:.2f} in {frame}",
        f"grasp the {label} at z={z:.2f}",
        "return to the start",
    ]


def main(task: str = "Bring me the spoon", endpoint: str = "tcp/127.0.0.1:7447") -> None:
    settings = {"mode": "client", "connect": {"endpoints": [endpoint]}, "scouting": {"multicast": {"enabled": False}}}
    try:
        session = zenoh.open(zenoh.Config.from_json5(json.dumps(settings)))
    except zenoh.ZError:
        sys.exit(f"Nothing answers at {endpoint}; start `egosense run`.")
    with session:
        answer = ask(session, task)
    print(answer["text"], *answer["warnings"], flush=True)
    for number, step in enumerate(plan(answer), 1):
        print(f"{number}. {step}")


if __name__ == "__main__":
    main(*sys.argv[1:])
