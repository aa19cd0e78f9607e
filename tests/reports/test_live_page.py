"""What the live page says of nodes that do not answer, or have died."""

import os
import signal
import time
from pathlib import Path

import pytest

from dsbo_node.files.durable_storage import write_json
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from launcher.monitoring.live_page import LONGEST_START_SECONDS, render_live_page
from tests.support.builders import small, write
from tests.support.outputs import card, wait_for_round
from tests.support.pages import Report
from tests.support.processes import wait_until


def read_live_page(folder):
    Path("report.html").write_bytes(render_live_page(Path(folder)))
    return Report(".").text


@pytest.mark.parametrize(
    ("run_age", "node_age", "is_starting"),
    [
        (2, None, True),
        (2, 500, True),  # The run is resumed, and the node's file is of its last process.
        (10, 5, False),
        (LONGEST_START_SECONDS + 1, None, False),
    ],
)
def test_nodes_that_are_starting_are_not_taken_for_dead(run_age, node_age, is_starting):
    folder = RunFolder(Path("out"))
    Plan.read(small(2)).record(folder.settings)
    os.utime(folder.settings, (time.time() - run_age,) * 2)
    for name in ("node-0", "node-1") if node_age else ():
        write_json(folder.node(name).card, {"name": name})
        os.utime(folder.node(name).card, (time.time() - node_age,) * 2)
    text = read_live_page("out")
    assert ("The nodes are starting" in text, "No node answers" in text) == (
        is_starting,
        not is_starting,
    )


@pytest.mark.slow
def test_it_says_that_a_node_died_and_was_restarted(spawn, tmp_path):
    topology = {"kind": "path", "nodes": ["a", "b"], "links": {"latency": "20ms"}}
    spawn("run", write(tmp_path, small(rounds=100_000, topology=topology)), "--out", "out")
    wait_for_round("out", 20)
    assert "restart" not in read_live_page("out").partition("Settings")[0]
    os.kill(card("out", "b")["pid"], signal.SIGKILL)
    wait_until(lambda: "it has died and was restarted once" in read_live_page("out"))
    assert "Warning: b was killed by SIGKILL; restart 1 of" in read_live_page("out")
    assert card("out", "a")["restarts"] == 0
