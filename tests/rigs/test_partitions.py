"""Eight nodes in network namespaces, whose network is cut in two and healed."""

import time
from pathlib import Path

import numpy as np
import pytest

from dsbo import Result
from tests.rigs.conftest import sh
from tests.support.answers import exact_solution
from tests.support.builders import ridge, write
from tests.support.outputs import log_of, metrics_of, summary_of
from tests.support.processes import DSBO, wait_until

pytestmark = pytest.mark.rig
NAMES = "abcdefgh"


@pytest.fixture
def move():
    """Puts nodes on one of two bridges, which are not joined. Packets just vanish between them."""

    def move(names, bridge):
        for name in names:
            sh("ip", "link", "set", f"to-{name}", "master", bridge, "up")

    for bridge in ("left", "right"):
        sh("ip", "link", "add", bridge, "up", "type", "bridge")
    for number, name in enumerate(NAMES, 1):
        sh("ip", "netns", "add", name)
        sh("ip", "link", "add", f"to-{name}", "type", "veth", "peer", "name", "eth0", "netns", name)
        sh("ip", "-n", name, "addr", "add", f"10.92.0.{number}/24", "dev", "eth0")
        for device in ("eth0", "lo"):
            sh("ip", "-n", name, "link", "set", device, "up")
    move(NAMES, "left")
    yield move
    for name in NAMES:
        sh("ip", "link", "del", f"to-{name}")
        sh("ip", "netns", "del", name)
    for bridge in ("left", "right"):
        sh("ip", "link", "del", bridge)


def latest(name):
    return (metrics_of(Path(name, "nodes", name)) or [{"round": 0, "members": 0}])[-1]


def wait_for_progress(names, members):
    target = max(latest(name)["round"] for name in NAMES) + 60
    wait_until(
        lambda: all(
            latest(name)["round"] >= target and latest(name)["members"] == members for name in names
        ),
        180,
    )


def test_two_groups_never_both_advance_and_all_converge_after_healing(move, daemon, run, tmp_path):
    nodes = {name: {"address": f"10.92.0.{number}:7400"} for number, name in enumerate(NAMES, 1)}
    settings = ridge(name="dsgda-fast", rounds=1000, alpha=100) | {
        "topology": {"kind": "exponential", "nodes": nodes, "devices": {"step": "20ms"}},
        "absence": {"after": "3s"},
        "checkpoint_every": 20,
        "eval_every": 20,
        "insecure": True,
        "report": False,
    }
    file = write(tmp_path, settings)
    for name in NAMES:
        daemon("ip", "netns", "exec", name, *DSBO, "node", file, "--name", name, "--out", name)
    wait_for_progress(NAMES, 8)

    move("abc", "right")
    wait_until(lambda: all("only 3 of 8 nodes" in log_of(name, name) for name in "abc"))
    stuck = [latest(name) for name in "abc"]
    wait_for_progress("defgh", 5)
    assert [latest(name) for name in "abc"] == stuck
    move("abc", "left")
    wait_for_progress(NAMES, 8)

    move("abcd", "right")
    wait_until(lambda: all("only 4 of 8 nodes" in log_of(name, name) for name in NAMES))
    stuck = [latest(name) for name in NAMES]
    time.sleep(5)  # This is the partition's duration, which is well beyond `absence.after`.
    assert [latest(name) for name in NAMES] == stuck
    move("abcd", "left")

    wait_until(lambda: all("event=finished" in log_of(name, name) for name in NAMES), 180)
    summary = summary_of("a")
    assert summary["members"] == list(NAMES)
    assert any(view.get("left") == list("abc") for view in summary["views"])
    assert len({Path(n, "nodes", n, "result.safetensors").read_bytes() for n in NAMES}) == 1
    found = Result("a").x["log_l2"].numpy()
    replay, whole = (
        run(settings, overrides={"topology.views": views}).x["log_l2"].numpy()
        for views in (summary["views"], None)
    )
    assert found == pytest.approx(replay, abs=1e-8)
    exact = exact_solution([agent % 5 for agent in range(8)])  # the fixture has five agents' rows
    assert np.linalg.norm(found - exact) < 1.5 * np.linalg.norm(whole - exact) < 0.05
