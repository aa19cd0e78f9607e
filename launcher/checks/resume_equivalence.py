"""This checks that a user's algorithm gives the same result across a checkpoint as without one."""

import copy

import torch

from dsbo_node.common.errors import SettingError
from dsbo_node.common.run_warnings import Warn
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.hooks.uncheckpointed_state_check import UnchangedAttributesCheck
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.trainer import Trainer
from dsbo_node.planning.plan import Plan
from launcher.sim.dry_run import run_without_evaluating, start_runner

ROUNDS = 3  # This many are run before the checkpoint, and as many again after it.


@torch.no_grad()
def check_resuming(plan: Plan, setup: Setup, release: ReleasePolicy, warn: Warn) -> str:
    """Return a line on what was checked, or raise `SettingError` if a resumed run differs."""
    unbroken = Trainer(start_runner(plan, setup, release, warn))
    stray_state = UnchangedAttributesCheck(unbroken.runner.algorithm)
    _run_rounds(unbroken)
    checkpoint = _copy_snapshot(unbroken.take_snapshot())
    expected = _run_rounds(unbroken)

    resumed = Trainer(start_runner(plan, setup, release, warn), saved=checkpoint)
    found = _run_rounds(resumed)
    stray_state.require_unchanged()
    if not (torch.equal(expected.x, found.x) and torch.equal(expected.y, found.y)):
        raise SettingError(
            "algorithm",
            "resuming from a checkpoint gives another result: keep all that changes in the State, "
            "and draw random numbers from self.context.random",
        )
    return "a checkpoint goes on to the same bytes"


def _run_rounds(trainer: Trainer) -> BilevelIterate:
    run_without_evaluating(trainer, last_round=trainer.runner.done + ROUNDS)
    return trainer.runner.point


def _copy_snapshot(snapshot: Snapshot) -> Snapshot:
    """Copy a snapshot, whose content later rounds would otherwise change in place."""
    tensors = {name: tensor.clone() for name, tensor in snapshot.tensors.items()}
    return Snapshot(copy.deepcopy(snapshot.parts), tensors)
