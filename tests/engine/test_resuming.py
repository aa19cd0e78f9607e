"""What a resume accepts, what it refuses, and what it must not lose."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import dsbo
from dsbo import InputError
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.resuming import plan_for_resuming
from tests.support.builders import (
    FAST,
    NORTH,
    PROBLEMS,
    SOUTH,
    awkward,
    sites,
    small,
    write,
)
from tests.support.outputs import card, contents, metrics_of, result_bytes, summary_of
from tests.support.processes import wait_until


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
    (tmp_path / "t.csv").write_text(SOUTH.replace("worn", "sound", 1))
    with pytest.raises(InputError, match="has changed since"):
        run(settings, overrides=overrides, out=out, resume=True)


def damage(path, how):
    content = path.read_bytes()
    flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
    path.write_bytes(content[:-9] if how == "torn" else flipped)


@pytest.mark.parametrize(("how", "back_to"), [("torn", 40), ("flipped", 40), ("flipped", 0)])
def test_a_damaged_checkpoint_gives_way_to_an_older_one(run, capsys, how, back_to):
    settings = small(checkpoint_every=20)
    first = run(settings)
    earlier = first.metrics
    for done in (60,) if back_to else (40, 60):
        damage(first.path / f"private/checkpoint-{done}.safetensors", how)
    longer = {"algorithm.rounds": 80}
    resumed = run(settings, out=first.path, resume=True, overrides=longer)
    warnings = capsys.readouterr().err
    assert "checkpoint-60.safetensors is damaged" in warnings
    assert f"repeats the rounds after {back_to};" in warnings
    assert result_bytes(resumed.path) == result_bytes(run(settings, overrides=longer).path)
    assert resumed.metrics[:-1] == earlier


def test_a_stop_while_repeating_rounds_keeps_the_newer_result(run, spawn, tmp_path):
    Path("slow.py").write_text(
        (PROBLEMS / "awkward.py").read_text().replace("self.pause *", "len(glob.glob('slow')) *")
        + "\nimport glob\n"
    )
    file = write(tmp_path, awkward(1, 60) | {"problem": {"name": "slow.py:Slow"}})
    out = run(file).path
    before = result_bytes(out), metrics_of(out)
    damage(out / "private/checkpoint-60.safetensors", "torn")
    Path("slow").touch()
    process = spawn("run", file, "--backend=sim", "--resume", "--out", out)
    wait_until(lambda: not (out / "summary.json").exists())
    process.terminate()
    assert process.wait() == 130
    assert "the result of round 60 is newer, and is kept" in process.stderr.read()
    assert result_bytes(out) == before[0]
    assert all(line in metrics_of(out) for line in before[1])
    assert (summary_of(out)["status"], summary_of(out)["rounds"]) == ("finished", 60)


def test_a_key_that_is_left_out_takes_the_stored_value(run):
    given = {
        "seed": 3,
        "algorithm.inner_steps": 2,
        "topology.weights": "lazy",
        "problem.params.log_l2": 1,
    }
    out = run(small(rounds=40), overrides=given).path
    # As a release before `warm_start` and `compression` would have stored it.
    stored = json.loads((out / "run.json").read_text())
    del stored["run"]["algorithm"]["warm_start"], stored["identity"]["algorithm.warm_start"]
    del stored["run"]["compression"], stored["identity"]["compression"]
    (out / "run.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="warm_start is 0 in the earlier run but 5 now"):
        run(small(), out=out, resume=True, overrides={"algorithm.warm_start": 5})
    resumed = run(small(), out=out, resume=True)
    assert result_bytes(resumed.path) == result_bytes(run(small(), overrides=given).path)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sim", "local"])
def test_a_folder_whose_name_is_not_utf_8(run, capsys, backend):
    out = Path(os.fsdecode(b"caf\xe9"))
    earlier = run(small(2), backend, out=out).metrics
    resumed = run(
        small(2, 80), backend, out=out, resume=True, overrides={"report": backend == "sim"}
    )
    assert (resumed.metrics[:-1], resumed.model["weight"].shape) == (earlier, (1, 8))
    assert not capsys.readouterr().err


def test_a_checkpoint_that_cannot_be_read_just_now_is_not_damaged(run):
    out = run(small(checkpoint_every=20)).path
    path = out / "private/checkpoint-60.safetensors"
    path.rename("away")
    path.symlink_to("on a disk that is not mounted")
    before = contents(out)
    with pytest.raises(InputError, match=r"cannot read .*checkpoint-60.*try again"):
        run(small(rounds=80), out=out, resume=True)
    assert contents(out) == before


@pytest.mark.parametrize("rounds", [60, 80])
@pytest.mark.parametrize("loss", ["zeros", "deleted"])
def test_lost_metrics_are_named_and_the_run_goes_on(run, capsys, loss, rounds):
    out = run(small()).path
    lines = (out / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (out / "metrics.jsonl").unlink()
    if loss == "zeros":
        (out / "metrics.jsonl").write_bytes(b"".join([lines[0], bytes(300), *lines[2:], bytes(9)]))
    resumed = run(small(rounds=rounds), out=out, resume=True)
    first_lost = 20 if loss == "zeros" else 0
    assert f"has lost earlier evaluations, such as round {first_lost};" in capsys.readouterr().err
    assert (resumed.summary["status"], resumed.summary["rounds"]) == ("finished", rounds)
    assert resumed.metrics[-1] == resumed.summary["metrics"]
    assert len(resumed.metrics) == (rounds // 20 if loss == "zeros" else 1)


def test_the_virtual_clock_goes_on_with_the_same_jitter(run):
    topology = {"kind": "ring", "nodes": 4, "links": "cellular", "devices": "phone"}
    settings = small(topology=topology, algorithm=FAST, checkpoint_every=15)
    first = run(settings)
    costs = {name: first.summary[name] for name in ("simulated_seconds", "bytes_sent")}
    for name in ("private/checkpoint-40.safetensors", "result.safetensors"):
        (first.path / name).unlink()
    (first.path / "metrics.jsonl").unlink()  # so that the last line is measured again
    assert run(settings, out=first.path, resume=True).summary.items() >= costs.items()


@pytest.mark.slow
def test_nodes_record_their_kernels_and_a_resume_warns_of_others(run, capsys):
    out = run(small(2), "local").path
    assert card(out, "node-1")["numerics"]["torch"] == torch.__version__
    run(small(2, 80, threads=2), "local", out=out, resume=True)
    assert "threads is 1 before but 2 now, so the result may differ" in capsys.readouterr().err


def test_a_result_opens_from_a_string(run):
    result = run(small())
    assert dsbo.Result(str(result.path)) == result
    assert dsbo.Result(str(result.path)).summary["rounds"] == 60


def test_rounds_that_are_repeated_from_0_are_planned_as_before(run):
    outs = [run(small(algorithm=FAST)).path for _ in range(2)]
    damage(outs[0] / "private/checkpoint-40.safetensors", "torn")
    for out in outs:
        run(small(algorithm=FAST | {"rounds": 80}), out=out, resume=True)
    assert result_bytes(outs[0]) == result_bytes(outs[1])


def test_an_edit_during_a_run_is_not_recorded_as_its_source():
    shutil.copy(PROBLEMS / "awkward.py", "mine.py")
    plan, original = Plan.read(small(problem={"name": "mine.py:Mean"})), Path("mine.py").read_text()
    Path("mine.py").write_text("# half an edit")
    plan.record(Path("out/run.json"))
    Path("mine.py").write_text(original)
    assert Path("out/problem-source.py").read_text() == original
    assert plan_for_resuming(
        Plan.read(small(problem={"name": "mine.py:Mean"})), Path("out/run.json")
    )


def test_a_commit_that_was_interrupted_before_its_clean_up_is_completed(run):
    settings = small(rounds=30, checkpoint_every=10)
    private = run(settings, overrides={"algorithm.rounds": 10}).path / "private"
    oldest = (private / "checkpoint-10.safetensors").read_bytes()
    run(settings, out=private.parent, resume=True)
    (private / "checkpoint-10.safetensors").write_bytes(oldest)
    (private / ".checkpoint-25.safetensors.draft").write_bytes(b"half")
    run(settings, out=private.parent, resume=True)
    left = sorted(path.name for path in private.glob("*checkpoint*"))
    assert left == ["checkpoint-20.safetensors", "checkpoint-30.safetensors"]
