"""A stopping rule is one class, whose state goes through resumes and changes of view."""

from dataclasses import dataclass

import pytest

from dsbo_node.engine import engine
from dsbo_node.engine.hooks.base import Hook
from tests.support.builders import small


@dataclass
class Count:
    evaluations: int = 0


class StopAfterFourEvaluations(Hook):
    def __init__(self):
        self.count = Count()

    def register_state(self, runner, registry):
        registry.register("count", self.count, is_common=True)

    def on_evaluation(self, runner, result):
        if result.is_regular:
            self.count.evaluations += 1

    def reason_to_stop(self, runner):
        return "it has seen enough" if self.count.evaluations == 4 else None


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


def three_nodes(rounds, eval_every, c_leaves_at):
    nodes = {"a": {}, "b": {}, "c": {"away": [{"from": c_leaves_at}]}}
    return small(algorithm={"name": "dsgda-fast", "rounds": rounds}) | {
        "topology": {"kind": "complete", "nodes": nodes},
        "eval_every": eval_every,
    }


@pytest.mark.parametrize("pause", [4, 7])
def test_a_stopping_rule_keeps_its_state_across_a_resume_and_a_change_of_view(run, add_hook, pause):
    add_hook(StopAfterFourEvaluations)
    first = run(three_nodes(rounds=pause, eval_every=3, c_leaves_at=5))
    assert "reason" not in first.summary
    resumed = run(three_nodes(rounds=30, eval_every=3, c_leaves_at=5), out=first.path, resume=True)
    assert (resumed.summary["rounds"], resumed.summary["reason"]) == (9, "it has seen enough")
    assert resumed.summary["members"] == ["a", "b"]


def test_hooks_are_called_in_the_documented_order(run, add_hook):
    add_hook(lambda: Recorder([]))
    assert run(three_nodes(rounds=3, eval_every=2, c_leaves_at=3)).summary["moments"] == [
        *("view abc", "regular 0", "start 0", "end 1", "start 1", "end 2", "regular 2"),
        *("change 2", "view ab", "start 2", "end 3", "last 3", "checkpoint 3"),
    ]
