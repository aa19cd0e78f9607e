"""Stops and checkpoints by time, on real processes."""

import signal
import subprocess
from pathlib import Path

import pytest

import dsbo
from tests.support.builders import awkward, small, write
from tests.support.outputs import checkpoints_of, log_of, metrics_of, schema_of, summary_of
from tests.support.processes import cli, wait_until

RARELY = {"eval_every": 10**6}


def wait_for_slow_step():
    """Wait until the problem `Slow` is in a step, and has worked on it since this call."""
    working = Path("working")
    wait_until(working.exists)
    size = working.stat().st_size
    wait_until(lambda: working.stat().st_size >= size + 2)


@pytest.mark.parametrize(
    ("how", "pause"), [("dsbo stop", 0.3), pytest.param("sigterm", 7, marks=pytest.mark.slow)]
)
def test_a_stop_waits_for_slow_rounds_and_leaves_a_result_everywhere(spawn, tmp_path, how, pause):
    file = write(tmp_path, awkward(rounds=10**6, kind="Slow", pause=pause) | RARELY)
    launcher = spawn("run", file, "--out", "out", stdout=subprocess.PIPE)
    wait_for_slow_step()
    if how == "sigterm":
        launcher.terminate()
    else:
        assert "Every site has a checkpoint and a result of round" in cli("stop", "out").stdout
    assert launcher.wait(60) == 130
    done = summary_of("out")["rounds"]
    assert done == 1 if how == "sigterm" else done >= 1
    assert f"Every site has a checkpoint and a result of round {done}." in launcher.stdout.read()
    for folder in Path("out/nodes").iterdir():
        assert checkpoints_of(folder)[-1] == schema_of(dsbo.Result(folder))["round"] == done
    assert "has stopped" in cli("status", "out").stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", [["run"], ["run", "--backend=sim"], ["node", "--name=node-0"]])
def test_a_second_ctrl_c_ends_a_round_at_once(spawn, tmp_path, command):
    file = write(tmp_path, awkward(1, kind="Slow", pause=600))
    process = spawn(command[0], file, *command[1:], "--out", "out", stdout=subprocess.PIPE)
    wait_for_slow_step()
    process.send_signal(signal.SIGINT)
    if "--backend=sim" not in command:
        wait_until(lambda: "event=stopping" in log_of("out", "node-0"))
    wait_for_slow_step()  # The simulator handles signals in the thread that does this step.
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert "No checkpoint had been written yet" in process.stdout.read()
    assert summary_of("out")["status"] == "stopped"


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sim", "local"])
def test_checkpoints_and_a_stop_come_although_no_evaluation_is_near(spawn, tmp_path, backend):
    file = write(tmp_path, small(rounds=10**8, **RARELY))
    process = spawn("run", file, "--backend", backend, "--out", "out")
    folder = "out" if backend == "sim" else "out/nodes/node-2"
    (first,) = wait_until(lambda: checkpoints_of(folder)[1:2])
    assert [line["round"] for line in metrics_of("out")] == [0]
    process.terminate()
    assert (process.wait(30), summary_of("out")["status"]) == (130, "stopped")
    assert schema_of(dsbo.Result("out"))["round"] == checkpoints_of(folder)[-1] >= first
