"""Real nodes that die, start late or lose their disks, in runs with `absence`."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.builders import NORTH, SOUTH, addressed, sites, small, write
from tests.support.outputs import (
    card,
    log_of,
    metrics_of,
    result_bytes,
    summary_of,
    wait_for_round,
)
from tests.support.processes import cli, wait_until


def paced(topology, rounds, **settings):
    """Slow enough that a test can act while it runs. Each row has a weight, which is local."""
    return small(
        topology=topology | {"kind": "complete", "devices": {"step": "20ms"}},
        problem={"name": "data-cleaning"},
        algorithm={"name": "dsgda-fast", "rounds": rounds, "batch_size": 8},
        absence={"after": "1s"},
        checkpoint_every=20,
        **settings,
    )


def replayed(run, settings, summary):
    changes = {"absence": None, "topology.devices": None, "topology.views": summary["views"]}
    return run(settings, "local", overrides=changes)


@pytest.mark.slow
def test_the_launcher_goes_on_without_a_first_node_that_is_dead(run, spawn, tmp_path):
    settings = paced({"nodes": list("abc")}, 160, max_restarts=0)
    launcher = spawn("run", write(tmp_path, settings), "--out", "out")
    wait_for_round("out", 40)
    os.kill(card("out", "a")["pid"], signal.SIGKILL)
    assert launcher.wait() == 0
    assert "max_restarts (0) is spent; the others go on" in launcher.stderr.read()
    summary = summary_of("out")
    assert summary["members"] == ["b", "c"]
    assert [line["round"] for line in metrics_of("out")] == list(range(0, 161, 20))
    assert result_bytes("out") == result_bytes(replayed(run, settings, summary).path)
    assert "a: absent in rounds" in cli("status", "out").stdout


@pytest.mark.slow
def test_the_launcher_gives_up_when_no_majority_is_left(spawn, tmp_path):
    settings = paced({"nodes": list("ab")}, 1000, max_restarts=0)
    launcher = spawn("run", write(tmp_path, settings), "--out", "out")
    wait_for_round("out", 20)
    os.kill(card("out", "b")["pid"], signal.SIGKILL)
    assert (launcher.wait(), "no majority is left" in launcher.stderr.read()) == (1, True)


@pytest.mark.slow
def test_sites_start_late_wait_in_a_minority_and_return_with_or_without_a_disk(
    run, spawn, tmp_path
):
    settings = paced(addressed("abc"), 100_000, compression="8-bit")
    file = write(tmp_path, settings)

    def start(name, *flags):
        return spawn("node", file, "--name", name, "--out", name, *flags)

    def wait_for_members(name, count):
        def has_committed():
            lines = metrics_of(Path(name, "nodes", name))[-3:]
            is_new = len(lines) == 3 and lines[0]["round"] > reached
            return is_new and all(line["members"] == count for line in lines)

        reached = (metrics_of(Path(name, "nodes", name)) or [{"round": 0}])[-1]["round"]
        wait_until(has_committed)

    b = start("b", "--new-run")
    wait_until(lambda: "only 1 of 3 nodes are together" in log_of("b", "b"))
    assert "waiting: only 1 of 3" in cli("status", file).stdout
    c = start("c", "--new-run")
    wait_for_members("b", 2)
    assert "The run goes on without a." in cli("status", file).stdout
    a = start("a")
    wait_for_members("b", 3)
    for loses_disk in (False, True):
        c.kill()
        wait_for_members("b", 2)
        if loses_disk:
            shutil.rmtree("c")
        c = start("c")
        wait_for_members("b", 3)
    a.kill()
    wait_for_members("b", 2)
    assert cli("stop", file).returncode == 0
    assert (b.wait(), c.wait()) == (0, 0)
    # The schedule keeps the rounds first planned, so the replay must end by the same rule.
    last = 20 * (summary_of("b")["rounds"] // 20 + 2)
    settings["stop"] = {"metric": "round", "target": last, "better": "higher"}
    write(tmp_path, settings)
    assert [node.wait() for node in (start("b"), start("c"))] == [0, 0]

    assert cli("gather", "b", "c", "a", "--out", "all").returncode == 0
    summary = summary_of("all")
    # A site may be admitted before its second neighbour has dialled again. That edge is then cut
    # for a few rounds, which adds a view with the same members.
    changes = [
        {key: view[key] for key in view.keys() - {"from", "cut"}} for view in summary["views"]
    ]
    assert [change for change in changes if change] == [
        {"left": ["a"]},
        {"joined": ["a"]},
        {"left": ["c"]},
        {"joined": ["c"]},
        {"left": ["c"]},
        {"joined": ["c"], "fresh": ["c"]},
        {"left": ["a"]},
    ]
    rounds = [line["round"] for line in metrics_of("all")]
    assert set(rounds) >= set(range(0, last + 1, 20))
    assert result_bytes("all") == result_bytes(replayed(run, settings, summary).path)


@pytest.mark.slow
def test_a_site_that_finds_the_run_finished_says_where_the_result_is(spawn, tmp_path):
    settings = paced(addressed("abc"), 20)
    file = write(tmp_path, settings)
    nodes = [spawn("node", file, "--name", name, "--out", "out", "--new-run") for name in "bc"]
    assert [node.wait() for node in nodes] == [0, 0]
    late = cli("node", file, "--name", "a", "--out", "out")
    assert (late.returncode, "the result is in out" in late.stdout) == (0, True)


@pytest.mark.slow
def test_a_site_that_cannot_join_fails_alone(spawn, tmp_path):
    settings = sites([NORTH, SOUTH, None], rounds=100_000) | {"absence": {"after": "1s"}}
    settings["topology"] |= {"kind": "complete", "devices": {"step": "20ms"}}
    for name, node in addressed("abc")["nodes"].items():
        settings["topology"]["nodes"][name] |= node
    file = write(tmp_path, settings | {"checkpoint_every": 20, "eval_every": 20})
    members = [spawn("node", file, "--name", name, "--out", name, "--new-run") for name in "ab"]
    wait_for_round("a", 40)
    header, rest = SOUTH.split("\n", 1)
    for content, changes, message in [
        (None, [], "c.csv"),
        (f"{header},more\n" + rest.replace("\n", ",1\n"), [], "columns differ in more"),
        (SOUTH, ["--set", "algorithm.rounds=99999"], "must be the same at every node"),
    ]:
        if content:
            Path("c.csv").write_text(content)
        late = cli("node", file, "--name", "c", "--out", "c", *changes)
        assert (late.returncode, message in late.stderr) == (2, True), late.stderr
        wait_for_round("a", metrics_of("a")[-1]["round"] + 40)
    assert [node.poll() for node in members] == [None, None]
