"""The path of docs/tutorial.md, from a bag to a planner."""

import re
import sys

import pytest

from support import ROOT, Running, run


def test_the_planner_fetches_from_the_bag_and_refuses_what_was_not_seen(tmp_path):
    run(sys.executable, ROOT / "examples/make_bag.py", cwd=tmp_path)
    with Running(tmp_path / "kitchen_bag") as runtime:
        runtime.ready().next("status", lambda status: status["state"] == "ended" and not status["pending"])

        def fetch(task):
            return run(sys.executable, ROOT / "examples/fetch.py", task, runtime.endpoint, check=False)

        steps = fetch("Bring me the spoon").stdout
        point = [float(value) for value in re.findall(r"[xyz]=(\S+)", steps)]
        # The wall is 0.6 m ahead of the robot, and the spoon's middle is 0.1 m right of the first frame's.
        assert point == pytest.approx([2.6, 0.9, 0.9], abs=0.06) and "grasp the spoon" in steps, steps

        refused = fetch("Put the hammer in the cup")
        assert refused.returncode == 1 and "nothing to fetch" in refused.stderr and "grasp" not in refused.stdout
