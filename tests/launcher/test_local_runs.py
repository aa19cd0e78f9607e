"""`dsbo run` and `dsbo node` on real processes."""

import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient

import dsbo
from tests.support.builders import (
    awkward,
    sites,
    small,
    write,
)
from tests.support.outputs import (
    card,
    final_state,
    metrics_of,
    pids,
    result_bytes,
    summary_of,
    wait_for_round,
)
from tests.support.processes import alive, cli, free_ports, wait_until


@pytest.mark.slow
def test_one_seed_gives_the_same_bytes_however_the_nodes_start(run, spawn, tmp_path, monkeypatch):
    file = write(tmp_path, small())
    expected = result_bytes(run(file, "local").path)
    nodes = [spawn("node", file, "--name", f"node-{i}", "--out", "by-hand") for i in (2, 0)]
    wait_until(lambda: len(pids("by-hand")) == 2)
    nodes.append(spawn("node", file, "--name", "node-1", "--out", "by-hand"))
    assert [node.wait() for node in nodes] == [0, 0, 0]
    assert result_bytes("by-hand") == result_bytes("by-hand/nodes/node-2") == expected
    assert summary_of("by-hand")["status"] == "finished"
    monkeypatch.setenv("DSBO_NO_FORK", "1")  # as on macOS
    assert result_bytes(run(file, "local", overrides={"max_lead": 1}).path) == expected
    assert result_bytes(run(file, "local", overrides={"seed": 1}).path) != expected


@pytest.mark.slow
def test_init_check_and_run_as_a_newcomer_would(tmp_path):
    assert cli("init").returncode == 0
    assert cli("init").returncode == 2
    checked = cli("check", "run.yaml", "--set", "topology={kind: path, nodes: 40}")
    assert "ρ = 0.997" in checked.stdout
    assert "barely mixes" in checked.stderr
    done = cli("run", "run.yaml")
    assert (done.returncode, done.stderr) == (0, "")
    assert "round 50/50" in done.stdout
    assert "\x1b" not in done.stdout
    (out,) = (tmp_path / "runs").iterdir()
    last = metrics_of(out)[-1]
    assert (
        summary_of(out).items()
        >= {"format": 1, "status": "finished", "rounds": 50, "metrics": last}.items()
    )
    assert min(last[name] for name in ("hypergradient_norm", "compute_seconds", "wait_seconds")) > 0
    assert card(out, "node-3").keys() >= {"pid", "address"}
    assert (out / "report.html").exists()
    again = cli("run", "run.yaml", "--out", out)
    assert (again.returncode, metrics_of(out)[-1]) == (2, last)


@pytest.mark.slow
def test_a_terminal_gets_a_bar(spawn, tmp_path):
    ours, theirs = pty.openpty()
    process = spawn(
        "run", write(tmp_path, small(1, 4000)), stdout=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    while b"results in" not in shown:
        shown += os.read(ours, 65536)
    assert process.wait() == 0
    assert "━" in shown.decode()


def test_metrics_are_what_their_names_say(run):
    result = run(small(4, dtype="float64"), "local")
    state, last = final_state(result.path, 60, [f"node-{i}" for i in range(4)]), result.metrics[-1]
    z = state["theta"][:, 1]
    torch.testing.assert_close(result.model["weight"][0], z.mean(0))
    assert last["disagreement"] == pytest.approx((z - z.roll(1, 0)).square().sum(1).mean().sqrt())
    assert last["hypergradient_norm"] == pytest.approx(state["delta"].mean(0).norm())
    payload = 60 * 8 * 6 * 8 * 8  # rounds, arcs, vectors, features, bytes
    # Masked scores are of a fixed, large size, so the rounds are set apart by their number.
    longer = run(small(4, rounds=120, dtype="float64", eval_every=40), "local").metrics[-1]
    assert payload < longer["bytes_sent"] - last["bytes_sent"] < 2 * payload
    assert [line["round"] for line in result.metrics] == [0, 20, 40, 60]


@pytest.mark.slow
def test_messages_far_past_grpcs_limit_are_chunked(run):
    settings = awkward(2, rounds=3, size=1_500_000)  # 24 chunks, which is more than are sent ahead
    torch.testing.assert_close(run(settings, "local").model, run(settings).model, atol=0, rtol=1e-5)


@pytest.mark.slow
def test_no_node_gets_more_than_max_lead_ahead(spawn, tmp_path):
    settings = awkward(6, pause=60) | {"max_lead": 2, "topology": {"kind": "path", "nodes": 6}}
    settings["checkpoint_every"] = 20  # at one by time, node-5 would leave the gate to wait there
    spawn("run", write(tmp_path, settings), "--out", "out")
    wait_for_round("out", 0)
    # node-0 sleeps in round 7. Its messages alone would let node-5 finish round 11.
    held = wait_until(
        lambda: [
            s for s in cli("status", "out").stdout.splitlines() if "node-5" in s and "gate" in s
        ]
    )
    assert " 8/20 " in held[0]


@pytest.mark.parametrize(
    ("settings", "code", "said"),
    [
        (
            awkward(fault="step", at=2),
            1,
            ["node-2: ", "awkward.py", "return 1 / 0", "ZeroDivisionError"],
        ),
        (awkward(fault="load", at=1), 1, ["node-1: ", "KeyError: "]),
        (awkward(fault="shape", at=1), 2, ["the shape of y.w is [3] at node-0 but [4] at node-1"]),
        (small(data={"name": "mnist", "path": "gone"}), 2, ["run.yaml: data.path: no file"]),
    ],
)
def test_a_failure_is_told_once_and_ends_every_process(tmp_path, settings, code, said):
    done = cli("run", write(tmp_path, settings), "--out", "out")
    assert done.returncode == code
    assert all(done.stderr.count(text) == 1 for text in said), done.stderr
    assert done.stderr.count("Traceback") == (code == 1)
    assert "dsbo_node" not in done.stderr
    if code == 1:
        assert summary_of("out")["status"] == "failed"
        assert not any(map(alive, pids("out")))
        assert "Traceback" not in (tmp_path / "out/nodes/node-0/private/node.log").read_text()
    else:
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (awkward(fault="vector"), r"`upper` returned shape \(3,\)"),
        (awkward(fault="rows"), "a bad `val`"),
        (awkward(kind="Deep", mistake="attribute"), "`load` sets self.shift differently"),
        (awkward(kind="Deep", mistake="bounds"), "use math.inf"),
        (awkward(kind="Deep", mistake="signed labels"), "number classes from 0"),
        (awkward(sise=3), "problem.params.sise: unknown key; did you mean 'size'"),
        (awkward(kind="Maen"), "did you mean 'Mean'"),
        (
            small(problem={"name": "l2-tuning", "params": {"log_l2": "x"}}),
            "params.log_l2: expected",
        ),
        (small(data=None), "data: missing"),
        (small(device="cuda:99"), "torch sees no cuda:99"),
    ],
)
def test_a_wrong_problem_is_bad_input(run, settings, message):
    with pytest.raises(dsbo.InputError, match=message):
        run(settings)


@pytest.mark.parametrize(("backend", "variable"), [("local", "z"), ("sim", "y")])
def test_divergence_names_the_node_variable_round_and_step(run, backend, variable):
    overrides = {f"algorithm.eta_{variable}": 50, "algorithm.eta_x": 0, "eval_every": 500}
    message = rf"at node-\d is not finite after round \d+; lower algorithm.eta_{variable}$"
    with pytest.raises(dsbo.RunError, match=message):
        run(awkward(rounds=500), backend, overrides=overrides)


def test_a_taken_port_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        nodes = {"a": {}, "b": {"address": f"127.0.0.1:{taken.getsockname()[1]}"}}
        done = cli("run", write(tmp_path, small(topology={"kind": "path", "nodes": nodes})))
    assert done.returncode == 2
    assert "topology.nodes.b.address: cannot listen" in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.slow
def test_nodes_with_different_settings_both_say_which(spawn, tmp_path):
    nodes = {
        name: {"address": f"127.0.0.1:{port}"}
        for name, port in zip("ab", free_ports(2), strict=True)
    }
    file = write(tmp_path, small(topology={"kind": "path", "nodes": nodes}))
    both = [
        spawn("node", file, "--name", n, "--out", n, "--set", f"seed={i}")
        for i, n in enumerate("ab")
    ]
    for node in both:
        assert node.wait() == 2
        assert "seed is " in node.stderr.read()
    # A start that never ran binds nothing.
    again = [spawn("node", file, "--name", name, "--out", name) for name in "ab"]
    assert [node.wait() for node in again] == [0, 0]


@pytest.mark.parametrize("event", ["death", "ctrl-c"])
def test_a_death_or_ctrl_c_ends_every_process_and_keeps_the_metrics(spawn, tmp_path, event):
    launcher = spawn("run", write(tmp_path, small(rounds=10**6, max_restarts=0)), "--out", "out")
    wait_for_round("out", 40)
    if event == "death":
        os.kill(card("out", "node-0")["pid"], signal.SIGKILL)
    else:
        launcher.send_signal(signal.SIGINT)
    assert launcher.wait(10) == (1 if event == "death" else 130)
    assert ("node-0 was killed by SIGKILL" in launcher.stderr.read()) == (event == "death")
    assert not any(map(alive, pids("out")))
    assert summary_of("out")["rounds"] >= 40
    assert summary_of("out")["status"] == ("failed" if event == "death" else "stopped")


@pytest.mark.slow
def test_run_works_in_a_jupyter_kernel_and_in_an_unguarded_script(tmp_path):
    code = f"import dsbo\nr = dsbo.run({small(2)!r})\nprint('shape', *r.model['weight'].shape)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    NotebookClient(notebook, timeout=120, kernel_name="python3").execute()
    assert "shape 1 8" in "".join(output.text for output in notebook.cells[0].outputs)
    (tmp_path / "script.py").write_text(code)
    assert subprocess.check_output([sys.executable, "script.py"], text=True).count("shape") == 1


def test_a_refused_run_removes_only_a_folder_that_it_has_made(run):
    Path("mine").mkdir()
    for out in ("mine", "new"):
        with pytest.raises(dsbo.InputError, match=r"a\.csv"):
            run(sites([None]), out=out)
    assert list(Path("mine").iterdir()) == []
    assert not Path("new").exists()
