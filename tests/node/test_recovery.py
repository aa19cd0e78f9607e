import os
import resource
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file

from dsbo import InputError, RunError
from dsbo_node.engine.tensor_files import read_tensors, write_tensors
from tests import faults
from tests.support.builders import (
    NORTH,
    SOUTH,
    addressed,
    awkward,
    sites,
    small,
    write,
)
from tests.support.outputs import (
    card,
    metrics_of,
    pids,
    result_bytes,
    schema_of,
    summary_of,
    wait_for_round,
)
from tests.support.processes import alive, cli, wait_until


@pytest.mark.parametrize(
    "seed",
    [pytest.param(s, marks=[pytest.mark.slow] * bool(s)) for s in range(len(faults.VARIANTS))],
)
def test_random_faults_leave_the_result_unchanged(tmp_path, seed):
    assert len(faults.survive(tmp_path, seed)) >= 5


@pytest.mark.slow
def test_nodes_started_by_hand_recover_stop_and_resume(run, spawn, tmp_path):
    file = write(tmp_path, small(rounds=2000, topology=addressed("ab"), checkpoint_every=50))

    def start(name):
        return spawn("node", file, "--name", name, "--out", name)

    a, b = start("a"), start("b")
    wait_for_round("a", 100)
    b.kill()
    wait_until(lambda: "connecting  waiting for b" in cli("status", file).stdout)
    second = spawn("node", file, "--name", "a", "--out", "a")
    assert (second.wait(), "another dsbo process" in second.stderr.read()) == (2, True)
    reached, b = metrics_of("a")[-1]["round"], start("b")
    wait_for_round("a", reached + 40)
    b.send_signal(signal.SIGINT)
    assert (a.wait(), b.wait(), summary_of("a")["status"]) == (0, 130, "stopped")
    assert [node.wait() for node in (start("a"), start("b"))] == [0, 0]
    assert result_bytes("a") == result_bytes("b/nodes/b") == result_bytes(run(file, "local").path)
    assert start("b").wait() == 0  # its peers are gone, and it knows that all finished


@pytest.mark.parametrize("how", ["dsbo stop", "sigterm"])
def test_a_stop_ends_at_a_checkpoint(spawn, tmp_path, how):
    launcher = spawn("run", write(tmp_path, small(rounds=10**6)), "--out", "out")
    wait_for_round("out", 20)
    if how == "sigterm":
        launcher.terminate()
    else:
        assert cli("stop", "out").returncode == 0
    assert launcher.wait(10) == 130
    done = summary_of("out")["rounds"]
    assert len(list(tmp_path.glob(f"out/nodes/*/private/checkpoint-{done}.safetensors"))) == 3
    assert "has stopped" in cli("status", "out").stdout


@pytest.mark.parametrize("damage", ["torn", "flipped", "both"])
def test_a_damaged_checkpoint_gives_way_to_an_older_one(run, capsys, damage):
    settings = small(checkpoint_every=20)
    first = run(settings)
    older, newer = sorted(first.path.glob("private/checkpoint-*"))
    for path in [newer, older] if damage == "both" else [newer]:
        content = path.read_bytes()
        path.write_bytes(
            content[:-9]
            if damage == "torn"
            else content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
        )
    longer = {"algorithm.rounds": 80}
    resumed = run(settings, out=first.path, resume=True, overrides=longer)
    assert "checkpoint-60" in capsys.readouterr().err
    assert result_bytes(resumed.path) == result_bytes(run(settings, overrides=longer).path)
    assert len(list(first.path.glob("private/set-aside/*"))) == 2 * (damage == "both")
    assert [line["round"] for line in resumed.metrics] == [0, 20, 40, 60, 80]


def test_a_change_that_cannot_be_resumed_is_refused_by_name_and_loses_nothing(run, tmp_path):
    settings = sites([NORTH, SOUTH])
    out = run(settings).path
    before = result_bytes(out), summary_of(out)
    for overrides, message in [
        ({"algorithm.batch_size": 9}, "algorithm.batch_size is 128 in the earlier run but 9 now"),
        ({"topology.weights": "lazy"}, "topology is"),
        ({"algorithm.rounds": 5}, "the run is at round 10"),
    ]:
        with pytest.raises(InputError, match=message):
            run(settings, out=out, resume=True, overrides=overrides)
    with pytest.raises(InputError, match="it was made by the simulator"):
        run(settings, "local", out=out, resume=True)
    (tmp_path / "b.csv").write_text(SOUTH.replace("worn", "sound", 1))
    with pytest.raises(InputError, match="has changed since the checkpoint"):
        run(settings, out=out, resume=True)
    for checkpoint in out.glob("private/checkpoint-*"):
        checkpoint.unlink()
    with pytest.raises(InputError, match="a result but no checkpoints"):
        run(settings, out=out, resume=True)
    assert (result_bytes(out), summary_of(out)) == before


def test_changed_test_rows_are_refused_too(run, tmp_path):
    settings, overrides = (
        sites([NORTH]),
        {"topology.nodes.a.data": {"train": "a.csv", "test": "t.csv"}},
    )
    (tmp_path / "t.csv").write_text(SOUTH)
    out = run(settings, overrides=overrides).path
    (tmp_path / "t.csv").write_text(NORTH)
    with pytest.raises(InputError, match="has changed since"):
        run(settings, overrides=overrides, out=out, resume=True)


def test_the_simulator_stops_although_no_evaluation_is_near(spawn, tmp_path):
    file = write(tmp_path, small(rounds=10**8, eval_every=10**8))
    process = spawn("run", file, "--backend", "sim", "--out", "out")
    wait_for_round("out", 0)
    process.terminate()
    assert (process.wait(30), summary_of("out")["status"]) == (130, "stopped")


def test_init_from_carries_on_when_a_site_leaves_and_another_joins(run):
    old = run(sites([NORTH, SOUTH], rounds=100), "local")
    settings = sites([None, SOUTH, NORTH], rounds=1) | {"init_from": str(old.path)}
    del settings["topology"]["nodes"]["a"]
    still = {"algorithm.eta_x": 0, "algorithm.eta_z": 1e-30}
    new = run(settings, overrides=still)
    torch.testing.assert_close((new.x, new.model), (old.x, old.model))
    assert schema_of(new)["schema"] == schema_of(old)["schema"]
    # A run that failed has checkpoints newer than its result; the site that left took its own.
    shutil.rmtree(old.path / "nodes/a")
    tensors, header = read_tensors(old.path / "result.safetensors")
    stale = {name: value + 1 for name, value in tensors.items()}
    write_tensors(old.path / "result.safetensors", stale, header | {"round": 20})
    own = load_file(old.path / "nodes/b/private/checkpoint-100.safetensors")["own.model.weight"]
    torch.testing.assert_close(run(settings, "local", overrides=still).model["weight"], own)
    with pytest.raises(InputError, match="no node finds a result"):
        run(settings | {"init_from": "nowhere"})


def test_a_step_slower_than_every_keepalive_timer_is_fine(run):
    result = run(
        awkward(pause=4) | {"timeouts": {"silence": "900ms", "reconnect": "500ms"}}, "local"
    )
    assert "link lost" not in "".join(
        log.read_text() for log in result.path.glob("nodes/*/node.log")
    )


def test_a_stuck_step_names_its_own_node(run):
    with pytest.raises(RunError, match=r"^node-2: round 7 has taken over 3 s; raise timeouts.step"):
        run(awkward(5, pause=600, at=2) | {"timeouts": {"step": "3s"}}, "local")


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
