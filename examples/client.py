"""A planner's loop on a running runtime: read motion, ask, watch what was found, cancel, and wait for an alert.

pip install eclipse-zenoh
python examples/client.py "Pick up the ball" tcp/127.0.0.1:7447
"""

import itertools
import json
import queue
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zenoh

# Zenoh's own timeout is 10 s, which a question on a CPU can outlast.
PATIENCE_S = 120


class Runtime:
    """The first runtime that is alive."""

    def __init__(self, session: zenoh.Session) -> None:
        alive = [reply.ok.key_expr for reply in session.liveliness().get("egosense/*") if reply.ok]
        self.session = session
        self.prefix = alive[0] if alive else sys.exit("No runtime is alive.")

    def call(self, topic: str, request: object) -> Any:
        for reply in self.session.get(f"{self.prefix}/{topic}", payload=json.dumps(request), timeout=PATIENCE_S):
            text = reply.result.payload.to_string()
            return json.loads(text) if reply.ok else sys.exit(text)
        sys.exit("The runtime did not reply.")

    @contextmanager
    def subscribe(self, topic: str) -> Iterator[Iterator[Any]]:
        samples: queue.Queue[zenoh.Sample] = queue.Queue()
        with self.session.declare_subscriber(f"{self.prefix}/{topic}", samples.put):
            yield (json.loads(samples.get(timeout=PATIENCE_S).payload.to_string()) for _ in itertools.count())


def watch(runtime: Runtime, task: str) -> str | None:
    """Finds what the task needs and follows it for ten frames, as while driving up to it. It gives its name."""
    # Subscribe first, so that no message is missed.
    with runtime.subscribe("watch") as messages:
        answer = runtime.call("query", {"text": task, "watch": True})
        print(answer["text"])
        for found in answer["objects"]:
            print(f"{found['label']} at {found['best']['t']:.1f} s, in {found['best']['box']}")
        if "watch" not in answer:
            return None
        own = (message for message in messages if message["watch"] == answer["watch"])
        try:
            for message in itertools.islice(itertools.takewhile(lambda one: not one["ended"], own), 10):
                turn = f"; turn {message['turn']['direction']}" if message["turn"] else ""
                print(f"now in {message['box']}" if message["box"] else f"out of view{turn}")
        finally:
            # A watch outlasts its client.
            runtime.call("cancel", answer["watch"])
        print("the watch has ended")
        return str(answer["objects"][0]["label"])


def wait_for(runtime: Runtime, name: str) -> None:
    with runtime.subscribe("alert") as alerts:
        answer = runtime.call("query", {"text": f"Tell me when you see the {name}"})
        print(answer["text"])
        if "alert" in answer:
            try:
                print("alert:", next(alert for alert in alerts if alert["alert"] == answer["alert"])["text"])
            finally:
                runtime.call("cancel", answer["alert"])


def main(task: str = "Pick up the ball", endpoint: str = "tcp/127.0.0.1:7447") -> None:
    settings = {"mode": "client", "connect": {"endpoints": [endpoint]}, "scouting": {"multicast": {"enabled": False}}}
    with zenoh.open(zenoh.Config.from_json5(json.dumps(settings))) as session:
        runtime = Runtime(session)
        try:
            with runtime.subscribe("motion") as motions:
                for motion in itertools.islice(motions, 5):
                    print(f"{motion['t']:.2f} s: the camera is {motion['camera']['direction']}")
            if name := watch(runtime, task):
                wait_for(runtime, name)
        except queue.Empty:
            sys.exit(f"Nothing came for {PATIENCE_S} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
