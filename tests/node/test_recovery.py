import os
import re
import resource
import shutil
import signal
import time

import psutil
import pytest

from dsbo import InputError, RunError
from tests import faults
from tests.support.builders import (
    addressed,
    awkward,
    small,
    write,
)
from tests.support.outputs import (
    card,
    contents,
    log_of,
    metrics_of,
    pids,
    result_bytes,
    summary_of,
    wait_for_round,
)
from tests.support.processes import alive, cli, free_ports, wait_until
from tests.support.proxy import Proxy


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "variant"), list(enumerate(faults.VARIANTS)))
def test_random_faults_leave_the_result_unchanged(tmp_path, seed, variant):
    faults.run_undisturbed(tmp_path, variant)
    assert len(faults.survive(tmp_path, variant, seed)) >= 6


@pytest.mark.slow
def test_nodes_started_by_hand_recover_stop_and_resume(run, spawn, tmp_path):
    file = write(tmp_path, small(rounds=2000, topology=addressed("ab"), checkpoint_every=50))

    def start(name):
        return spawn("node", file, "--name", name, "--out", name)

    a, b = start("a"), start("b")
    wait_for_round("a", 100)
    b.kill()
    wait_until(lambda: "connecting, waiting for b" in cli("status", file).stdout)
    second = spawn("node", file, "--name", "a", "--out", "a")
    assert (second.wait(), "another dsbo process" in second.stderr.read()) == (2, True)
    reached, b = metrics_of("a")[-1]["round"], start("b")
    wait_for_round("a", reached + 40)
    b.send_signal(signal.SIGINT)
    assert (a.wait(), b.wait(), summary_of("a")["status"]) == (0, 130, "stopped")
    assert [node.wait() for node in (start("a"), start("b"))] == [0, 0]
    assert result_bytes("a") == result_bytes("b/nodes/b") == result_bytes(run(file, "local").path)
    assert start("b").wait() == 0  # its peers are gone, and it knows that all finished


@pytest.mark.slow
def test_a_step_slower_than_every_keepalive_timer_is_fine(run):
    result = run(
        awkward(pause=4) | {"timeouts": {"silence": "900ms", "reconnect": "500ms"}}, "local"
    )
    assert result.summary["seconds"] > 4
    assert [log_of(result.path, f"node-{i}").count("event=started") for i in range(3)] == [1] * 3


@pytest.mark.slow
def test_a_stuck_step_names_its_own_node(run):
    """The limit leaves room for round 1, which can take seconds on a busy machine."""
    with pytest.raises(RunError, match=r"^node-2: round 7 has taken over 15 s; raise timeouts"):
        run(awkward(5, pause=600, at=2) | {"timeouts": {"step": "15s"}}, "local")


@pytest.mark.slow
def test_a_frozen_peer_is_named(spawn, tmp_path):
    settings = small(rounds=10**6, timeouts={"silence": "1500ms", "reconnect": "1s"})
    launcher = spawn("run", write(tmp_path, settings), "--out", "out")
    wait_for_round("out", 20)
    os.kill(card("out", "node-1")["pid"], signal.SIGSTOP)
    assert launcher.wait(30) == 1
    assert "node-1 is frozen or unreachable" in launcher.stderr.read()
    assert not any(map(alive, pids("out")))


@pytest.mark.slow
def test_a_neighbour_that_never_starts_is_named(tmp_path):
    file = write(tmp_path, small(topology=addressed("ab"), timeouts={"start": "1s"}))
    done = cli("node", file, "--name", "a")
    assert (done.returncode, "b did not appear after 1 s" in done.stderr) == (1, True)


@pytest.mark.slow
def test_far_nodes_learn_the_first_cause_but_not_its_traceback(spawn, tmp_path):
    file = write(tmp_path, awkward(fault="load", at=0) | {"topology": {"kind": "path", "nodes": 3}})
    nodes = [spawn("node", file, "--name", f"node-{i}") for i in range(3)]
    assert [node.wait() for node in nodes] == [1, 1, 1]
    near, _, far = (node.stderr.read() for node in nodes)
    assert "patient Ada" in near
    assert (
        far
        == "error: node-0: the problem's code raised an exception; its own log has the traceback\n"
    )


@pytest.mark.slow
def test_a_disk_that_takes_no_more_ends_clearly_and_the_run_resumes(run, tmp_path):
    file = write(tmp_path, awkward(rounds=40, size=20_000) | {"checkpoint_every": 10})
    first = run(file, "local", overrides={"algorithm.rounds": 20})

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = cli("run", file, "--out", first.path, "--resume", preexec_fn=limit)
    assert done.returncode == 1
    assert "checkpoint-30.safetensors: File too large; free some space" in done.stderr
    assert "Traceback" not in done.stderr
    assert result_bytes(run(file, "local", out=first.path, resume=True).path) == result_bytes(
        run(file, "local").path
    )


def start_by_hand(spawn, file, name, out=None):
    return spawn("node", file, "--name", name, "--out", out or name)


def has_left_its_rounds(name):
    return "event=interrupted" in log_of(name, name).rpartition("event=started")[2]


@pytest.mark.slow
def test_a_wrong_folder_and_a_second_copy_are_refused_and_the_rest_go_on(run, spawn, tmp_path):
    file = write(tmp_path, small(rounds=2000, topology=addressed("abc"), checkpoint_every=50))
    a, b, c = (start_by_hand(spawn, file, name) for name in "abc")
    wait_for_round("a", 200)
    b.kill()
    wait_until(lambda: "link lost" in log_of("a", "a") and "link lost" in log_of("c", "c"))
    # Until its engine has given up the epoch, a node may still be writing a checkpoint.
    wait_until(lambda: all(has_left_its_rounds(name) for name in "ac"))
    before = contents("a") | contents("c")
    lost = start_by_hand(spawn, file, "b", "wrong")
    assert lost.wait() == 2
    assert "the folder of b holds none of its latest checkpoints" in lost.stderr.read()
    assert contents("a") | contents("c") == before
    assert "b was refused, and the run waits for it" in log_of("a", "a")

    # The copy is loaded while b is away, and held back until the first a has its link again.
    listen = f"--set=topology.nodes.a.listen=127.0.0.1:{free_ports(1)[0]}"
    copy = spawn("node", file, "--name", "a", "--out", "copy", listen)
    wait_until(lambda: "listening" in log_of("copy", "a"))
    copy.send_signal(signal.SIGSTOP)
    b = start_by_hand(spawn, file, "b")
    wait_until(lambda: log_of("a", "a").count("event=started") == 2)
    copy.send_signal(signal.SIGCONT)
    assert (copy.wait(), "a is already running" in copy.stderr.read()) == (2, True)
    assert [node.wait() for node in (a, b, c)] == [0, 0, 0]
    assert log_of("a", "a").count("event=started") == 2
    assert log_of("a", "a").count("event=started round=0") == 1
    assert result_bytes("a") == result_bytes(run(file, "local").path)


@pytest.mark.slow
def test_a_finished_run_that_lost_a_nodes_folder_is_refused_and_stays(run):
    out = run(small(), "local").path
    shutil.rmtree(out / "nodes/node-1")
    before = contents(out)
    with pytest.raises(InputError, match="round 60, but the folder of node-1 holds none"):
        run(small(rounds=500), "local", out=out, resume=True)
    assert {path: contents(out)[path] for path in before} == before


@pytest.mark.slow
@pytest.mark.parametrize("pause", [0.01, 3])
def test_a_link_that_keeps_breaking_allows_progress_or_is_named(spawn, tmp_path, pause):
    with Proxy() as proxy:
        topology = {"kind": "path", "nodes": {"a": {}, "b": proxy.node}}
        settings = awkward(rounds=300, kind="Slow", pause=pause)
        file = write(tmp_path, settings | {"topology": topology, "checkpoint_every": 1000})
        launcher = spawn("run", file, "--out", "out")
        wait_for_round("out", 0)
        while launcher.poll() is None:
            time.sleep(1.5)  # This is the fault: each connection lasts only so long.
            proxy.cut()
    if pause < 1:
        assert (launcher.returncode, summary_of("out")["rounds"]) == (0, 300)
        assert log_of("out", "a").count("link lost") >= 2
    else:
        assert launcher.returncode == 1
        assert re.search("the link to [ab] broke 10 times", launcher.stderr.read())


@pytest.mark.slow
def test_a_message_that_takes_longer_than_every_ping_keeps_its_link(run):
    with Proxy() as proxy:
        proxy.rate = 250_000
        topology = {"kind": "path", "nodes": {"a": {}, "b": proxy.node}}
        changes = {"topology": topology, "timeouts": {"silence": "3s"}}
        out = run(awkward(rounds=1, size=150_000) | changes, "local").path
    assert summary_of(out)["seconds"] > 9
    assert log_of(out, "a").count("event=linked") == 1


@pytest.mark.slow
def test_a_frozen_host_process_is_a_failure(spawn, tmp_path):
    settings = small(2, rounds=10**6, timeouts={"silence": "2s", "reconnect": "1s"})
    launcher = spawn("run", write(tmp_path, settings), "--out", "out")
    wait_for_round("out", 20)
    (host,) = psutil.Process(launcher.pid).children()
    host.send_signal(signal.SIGSTOP)
    launcher.terminate()  # a stop that cannot be carried out must not hide the failure
    assert launcher.wait(30) == 1
    assert "lost the nodes on this machine (silent for 3 s" in launcher.stderr.read()
    assert summary_of("out")["status"] == "failed"
    wait_until(lambda: not any(map(alive, pids("out"))))
