"""What users' algorithms may keep, and how they learn of what they may not."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch

import dsbo
from dsbo import InputError
from dsbo_node.engine.state.checkpoint_folder import CheckpointFolder
from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.planning.plan import Plan
from launcher.commands.check import check_run
from tests.support.builders import PROBLEMS, small
from tests.support.outputs import metrics_of, result_bytes


def own(kind, **settings):
    algorithm = {"name": f"{PROBLEMS / 'algorithms.py'}:{kind}", "rounds": 30, "batch_size": 8}
    return small(algorithm=algorithm, **settings)


@pytest.mark.parametrize("kind", ["Descent", "Subclassed", "Noisy"])
def test_state_and_random_numbers_survive_a_resume(run, capsys, kind):
    first = run(own(kind), overrides={"algorithm.rounds": 13})
    torch.manual_seed(1)
    resumed = dsbo.run(own(kind), backend="sim", out=first.path, resume=True)
    assert "Going on from round 13" in capsys.readouterr().out
    assert result_bytes(resumed.path) == result_bytes(run(own(kind)).path)
    check_run(Plan.read(own(kind)))
    printed = capsys.readouterr()
    assert ("goes on to the same bytes" in printed.out, "self." in printed.err) == (True, False)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("CountsOnSelf", "changes self.count"),
        ("DrawsFromPython", "another result: .*context.random"),
    ],
)
def test_check_catches_what_no_checkpoint_holds(kind, cause):
    with pytest.raises(InputError, match=cause):
        check_run(Plan.read(own(kind)))


def test_a_run_with_state_on_self_is_refused_after_its_first_round(run):
    with pytest.raises(InputError, match=r"changes self\.count, which no checkpoint holds"):
        run(own("CountsOnSelf", eval_every=1), out="out")
    assert [line["round"] for line in metrics_of("out")] == [0]


def test_state_that_cannot_be_saved_is_refused_before_round_1(run):
    with pytest.raises(InputError, match=r"state.calls.1.schedule is a function"):
        run(own("Unsaveable"), out="out")
    assert not Path("out").exists()


def test_a_checkpoint_gives_back_every_kind_of_value(tmp_path):
    shared = torch.arange(6.0).view(2, 3).T
    state = dsbo.State(
        z=shared,
        a=shared,
        nested={(1, "k"): [np.float32(1.5), np.arange(3), (None, True, 2**70, float("inf"))]},
        inner=dsbo.State(flag=torch.tensor(True), empty=torch.zeros(0, 2)),
    )
    snapshot = Snapshot()
    snapshot.put("state", state)
    CheckpointFolder(tmp_path).save(1, snapshot)
    back = CheckpointFolder(tmp_path).load(1).get("state")
    assert repr(back) == repr(state)
    assert back.a is back.z


@dataclass
class Inner:
    velocity: float = 0.0


@dataclass
class Outer:
    inner: Inner = field(default_factory=Inner)
    newer: int = 7


def restore(**parts):
    snapshot, registry, record = Snapshot(), StateRegistry("cpu"), Outer()
    for name, part in parts.items():
        snapshot.put(name, part)
    registry.register("state", record)
    registry.restore(snapshot)
    return record


def test_a_field_that_the_checkpoint_lacks_keeps_its_starting_value():
    assert restore(state=dsbo.State(inner=Inner(2.0))) == Outer(Inner(2.0), 7)


@pytest.mark.parametrize(
    ("parts", "path"),
    [
        ({"state": dsbo.State(inner=dsbo.State(momentum=2.0))}, "state.inner.momentum"),
        ({"state": dsbo.State(older=1)}, "state.older"),
        ({"variables": Outer()}, "variables"),
    ],
)
def test_a_stored_value_that_was_renamed_since_is_an_error(parts, path):
    with pytest.raises(InputError, match=f"the checkpoint holds {path}, which"):
        restore(**parts)
