"""A stopping rule is one class, whose state goes through resumes and changes of view."""

from dataclasses import dataclass

import pytest

from dsbo_node.engine import engine
from dsbo_node.engine.checkpoints.checkpoint_manager import CheckpointManager
from dsbo_node.engine.hooks import catalog
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.hooks.stopping_rule import StoppingRule
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RESULT
from tests.support.builders import small


@dataclass
class Count:
    evaluations: int = 0


class StopAfterFourEvaluations(StoppingRule):
    def __init__(self, run):
        super().__init__(run)
        self.count = Count()

    def register_state(self, runner, registry):
        registry.register("count", self.count, is_common=True)

    def on_evaluation(self, runner, result):
        if result.is_regular:
            self.count.evaluations += 1

    def reason_to_stop(self, runner):
        return "it has seen enough" if self.count.evaluations == 4 else None

    def stops_at_checkpoint(self, saved):
        return saved.get("count", Count()).evaluations == 4


class Recorder(Hook):
    def __init__(self, moments):
        self.moments = moments

    def on_view_change(self, runner, is_complete):
        self.moments.append(f"change {runner.done}")

    def on_view_start(self, runner, history):
        self.moments.append(f"view {''.join(history.members)}")

    def on_checkpoint(self, runner):
        self.moments.append(f"checkpoint {runner.done}")

    def on_round_start(self, runner):
        self.moments.append(f"start {runner.done}")

    def on_round_end(self, runner):
        self.moments.append(f"end {runner.done}")

    def on_evaluation(self, runner, result):
        self.moments.append(f"{'regular' if result.is_regular else 'last'} {runner.done}")

    def summarize(self, runner, result):
        return {"moments": self.moments}


@pytest.fixture
def add_hook(monkeypatch):
    usual = engine.build_training_hooks

    def add(build):
        monkeypatch.setattr(engine, "build_training_hooks", lambda r: [*usual(r), build()])

    return add


@pytest.fixture
def new_rule(monkeypatch):
    usual = catalog.build_stopping_rules
    monkeypatch.setattr(
        catalog, "build_stopping_rules", lambda run: [*usual(run), StopAfterFourEvaluations(run)]
    )


def three_nodes(rounds, eval_every, c_leaves_at):
    nodes = {"a": {}, "b": {}, "c": {"away": [{"from": c_leaves_at}]}}
    return small(algorithm={"name": "dsgda-fast", "rounds": rounds}) | {
        "topology": {"kind": "complete", "nodes": nodes},
        "eval_every": eval_every,
    }


@pytest.mark.parametrize("pause", [4, 7])
def test_a_stopping_rule_keeps_its_state_over_a_resume_and_a_change_of_view(run, new_rule, pause):
    first = run(three_nodes(rounds=pause, eval_every=3, c_leaves_at=5))
    assert "reason" not in first.summary
    resumed = run(three_nodes(rounds=30, eval_every=3, c_leaves_at=5), out=first.path, resume=True)
    assert (resumed.summary["rounds"], resumed.summary["reason"]) == (9, "it has seen enough")
    assert resumed.summary["members"] == ["a", "b"]


@pytest.mark.parametrize(("rounds", "last_round", "is_final"), [(30, 9, True), (7, 7, False)])
def test_a_checkpoint_is_final_if_a_new_rule_has_ended_the_run(
    run, new_rule, rounds, last_round, is_final
):
    folder = run(three_nodes(rounds=rounds, eval_every=3, c_leaves_at=5)).path
    plan = Plan.read(three_nodes(rounds=30, eval_every=3, c_leaves_at=5))
    checkpoints = CheckpointManager(plan, "a", folder / "private", [folder / RESULT], print)
    assert checkpoints.inventory().lineages[last_round].is_last == is_final


def test_hooks_are_called_in_the_documented_order(run, add_hook):
    add_hook(lambda: Recorder([]))
    assert run(three_nodes(rounds=3, eval_every=2, c_leaves_at=3)).summary["moments"] == [
        *("view abc", "regular 0", "start 0", "end 1", "start 1", "end 2", "regular 2"),
        *("change 2", "view ab", "start 2", "end 3", "last 3", "checkpoint 3"),
    ]
