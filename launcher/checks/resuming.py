"""For `dsbo check`: whether a user's algorithm goes on from a checkpoint as it would have."""

import copy

import torch

from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.saving.stray_state import StrayState
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.engine.trainer import Trainer
from dsbo_node.errors import SettingError
from dsbo_node.plan import Plan
from dsbo_node.run_warnings import Warn
from launcher.sim.dry_run import run_without_evaluating, start_runner

ROUNDS = 3  # before the checkpoint, and again after it


@torch.no_grad()
def check_resuming(plan: Plan, setup: Setup, release: ReleasePolicy, warn: Warn) -> str:
    def start(saved: Snapshot | None) -> Trainer:
        return Trainer(start_runner(plan, setup, release, warn), saved=saved)

    def advance(trainer: Trainer) -> Point:
        run_without_evaluating(trainer, last_round=trainer.runner.done + ROUNDS)
        return trainer.runner.point

    unbroken = start(None)
    stray_state = StrayState(unbroken.runner.algorithm)
    advance(unbroken)
    saved = unbroken.take_snapshot()
    saved = Snapshot(copy.deepcopy(saved.parts), {k: v.clone() for k, v in saved.tensors.items()})
    expected, found = advance(unbroken), advance(start(saved))
    stray_state.require_none()
    if not (torch.equal(expected.x, found.x) and torch.equal(expected.y, found.y)):
        raise SettingError(
            "algorithm",
            "resuming from a checkpoint gives another result: keep all that changes in the State, "
            "and draw random numbers from self.context.random",
        )
    return "a checkpoint goes on to the same bytes"
