"""Under `absence`, no folder's work is lost, hidden or done again, and no node waits in vain."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from dsbo import InputError
from tests.support.builders import PROBLEMS, addressed, small, write
from tests.support.outputs import (
    card,
    contents,
    metrics_of,
    result_bytes,
    summary_of,
    wait_for_round,
)
from tests.support.processes import cli, wait_until

pytestmark = pytest.mark.slow


def three_sites(rounds, **settings):
    usual = {"absence": {"after": "1s"}, "checkpoint_every": 10, "eval_every": 5}
    return small(
        topology=addressed("abc") | {"kind": "complete", "devices": {"step": "20ms"}},
        algorithm={"name": "dsgda-fast", "rounds": rounds, "batch_size": 8},
        **usual | settings,
    )


@pytest.fixture
def start(spawn):
    """Start a node of run.yaml by hand, with its terminal in NAME.log."""

    def start(name, out, *flags):
        with Path(f"{name}.log").open("w") as log:
            arguments = ["node", "run.yaml", "--name", name, "--out", out, *flags]
            return spawn(*arguments, stdout=log, stderr=subprocess.STDOUT)

    return start


def said(name):
    return Path(f"{name}.log").read_text()


def take_home(out, name):
    """Give a node an --out of its own, with its folder from a shared one."""
    shutil.copytree(Path(out, "nodes", name), Path(name, "nodes", name))


def test_gather_and_status_pass_over_a_site_with_rounds_that_were_given_up(run, spawn, tmp_path):
    settings = three_sites(10, checkpoint_every=50, max_restarts=0)
    run(settings, "local", out="out")
    settings["algorithm"]["rounds"] = 1000
    file = write(tmp_path, settings)
    launcher = spawn("run", file, "--out", "out", "--resume", stdout=subprocess.PIPE)
    wait_for_round("out", 85)
    os.kill(card("out", "a")["pid"], signal.SIGKILL)
    wait_until(lambda: any(line["members"] == 2 for line in metrics_of("out")))
    launcher.terminate()
    printed = launcher.communicate()[0]

    for name in "abc":
        take_home("out", name)
    for name in "ab":  # each was the first member for a time
        for path in filter(Path.is_file, Path(name, "nodes", name).iterdir()):
            shutil.copy(path, name)
    assert cli("gather", *"abc", "--out", "all").returncode == 0
    assert result_bytes("all") == result_bytes("out") != result_bytes("a")
    assert metrics_of("all") == metrics_of("out")
    assert summary_of("all")["members"] == ["b", "c"]
    assert "The run has stopped" in cli("status", "out").stdout
    assert "Every site has" not in printed and "Absent: a." in printed


def test_a_restored_backup_forks_the_run_by_name_and_replaces_nothing(run, start, tmp_path):
    settings = three_sites(20)
    run(settings, "local", out="out")
    take_home("out", "c")
    without_a = {"algorithm.rounds": 60, "topology.nodes.a.away": {"from": 21}}
    run(settings, "local", out="out", resume=True, overrides=without_a)
    for name in "ab":
        take_home("out", name)
    longer = contents("b")

    settings["algorithm"]["rounds"] = 100_000
    write(tmp_path, settings)
    a, c = start("a", "a"), start("c", "c")
    wait_for_round("a", 70)
    b = start("b", "b")
    wait_until(lambda: b.poll() is not None or "event=started" in said("b"))
    assert contents("b") == longer
    assert b.returncode == 2 and "the run has forked" in said("b") and "round 60 at b" in said("b")

    wait_for_round("a", metrics_of("a")[-1]["round"] + 10)
    a.send_signal(signal.SIGUSR1)
    assert (a.wait(), c.wait()) == (0, 0)
    assert "the run has forked" in said("a")
    assert "the run has forked" in cli("gather", *"abc", "--out", "all").stderr
    assert cli("gather", *"ac", "--out", "all").returncode == 0


def test_folders_behind_the_result_are_refused_but_torn_checkpoints_are_made_again(run):
    run(three_sites(20), "local", out="out")
    shutil.copytree("out/nodes", "backup")
    history = run(three_sites(40), "local", out="out", resume=True).metrics
    Path("out/nodes").rename("newer")
    Path("backup").rename("out/nodes")
    with pytest.raises(InputError, match="result is of round 40, but the nodes' folders hold only"):
        run(three_sites(50), "local", out="out", resume=True)
    assert metrics_of("out") == history

    shutil.rmtree("out/nodes")
    Path("newer").rename("out/nodes")
    for checkpoint in Path("out").glob("nodes/*/private/checkpoint-40.*"):
        os.truncate(checkpoint, 100)
    assert run(three_sites(50), "local", out="out", resume=True).summary["rounds"] == 50


def test_a_site_that_keeps_crashing_becomes_absent_however_often_it_is_restarted(run):
    problem = {"name": f"{PROBLEMS / 'crashing.py'}:Crashing"}
    settings = three_sites(20, problem=problem, data=None, max_restarts=1000)
    summary = run(settings | {"absence": {"after": "3s"}}, "local").summary
    assert (summary["status"], summary["members"]) == ("finished", ["a", "b"])


def test_a_first_node_that_has_lost_its_folder_waits_and_joins_afresh(run, start, tmp_path):
    run(three_sites(20), "local", out="out")
    shutil.rmtree("out/nodes/a")
    write(tmp_path, three_sites(30))
    a = start("a", "out")
    wait_until(lambda: a.poll() is not None or "only 1 of 3" in said("a"))
    assert a.poll() is None, said("a")
    assert [node.wait() for node in (start("b", "out"), start("c", "out"), a)] == [0, 0, 0]
    summary = summary_of("out")
    assert (summary["rounds"], summary["members"]) == (30, list("abc"))
    assert summary["views"][0]["fresh"] == ["a"]


def test_a_majority_of_empty_folders_waits_for_the_site_that_holds_the_run(run, start, tmp_path):
    earlier = run(three_sites(20), "local", out="out").metrics
    take_home("out", "a")
    write(tmp_path, three_sites(30))
    nodes = [start(name, name) for name in "bc"]
    wait_until(lambda: "round 0 needs every node" in said("b") or metrics_of("b/nodes/b"))
    assert not metrics_of("b/nodes/b")
    assert [node.wait() for node in (start("a", "a"), *nodes)] == [0, 0, 0]
    assert metrics_of("b/nodes/b")[: len(earlier)] == earlier


def test_a_node_that_wakes_after_the_end_says_where_the_result_is(start, tmp_path):
    write(tmp_path, three_sites(80))
    a, *others = (start(name, "out") for name in "abc")
    wait_until(lambda: "event=committed" in said("a"))
    a.send_signal(signal.SIGSTOP)
    assert [node.wait() for node in others] == [0, 0]
    finished = result_bytes("out"), summary_of("out"), metrics_of("out")
    a.send_signal(signal.SIGCONT)
    assert a.wait(30) == 0 and "the result is in out" in said("a")
    assert (result_bytes("out"), summary_of("out"), metrics_of("out")) == finished
