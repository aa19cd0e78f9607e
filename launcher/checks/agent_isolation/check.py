"""This module runs the isolation check for a few rounds, and words its outcome."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.common.errors import RunError, SettingError, UserCodeError
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.trainer import Trainer
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from launcher.checks.agent_isolation.shadowed_algorithm import (
    IsolationViolation,
    ShadowedAlgorithm,
    ShadowSettings,
)
from launcher.sim.dry_run import run_without_evaluating, set_up_all_agents, start_runner
from launcher.terminal.console import ignore_warning
from launcher.terminal.formatting import format_count

# Small problems get more rounds, to catch what an algorithm does only now and then. The budget
# counts the values of x and y at all agents, summed over the rounds.
VALUE_BUDGET = 2_000_000
MIN_ROUNDS = 5
MAX_ROUNDS = 120


def require_isolated(plan: Plan) -> None:
    """Set the run up, and raise `SettingError` if its algorithm bypasses the mixer."""
    with process_settings(plan.run):
        release = choose_release_policy(plan, ledger_path=None)
        check_isolation(plan, set_up_all_agents(plan, release, ignore_warning), release)


@torch.no_grad()
def check_isolation(plan: Plan, setup: Setup, release: ReleasePolicy) -> str:
    """Return a line on what was checked, or raise `SettingError` if the mixer is bypassed."""
    agent_count = len(plan.graph)
    if agent_count == 1:
        return "not checked: there is only one agent"
    affordable = VALUE_BUDGET // (agent_count * (setup.x.size + setup.y.size))
    rounds = min(max(affordable, MIN_ROUNDS), MAX_ROUNDS, plan.run.algorithm.rounds)
    try:
        # Two agents get a shadow, since one may be the very agent that `y[0]` or a maximum picks.
        done = _run_shadowed(plan, setup, release, agents=[agent_count - 1, 0], rounds=rounds)
    except IsolationViolation as violation:
        if not _is_deterministic(plan, setup, release, rounds=violation.round):
            return "not checked: the algorithm does not repeat itself on the same inputs"
        raise SettingError(
            "algorithm",
            f"{plan.run.algorithm.short_name} reads other agents without the mixer, so nodes and "
            f"the simulator would differ: {violation}. Axis 0 of a tensor is the agents; "
            "reduce and index only the others, as in g.norm(dim=1, keepdim=True), and reach other "
            "agents by self.mixer.send or self.mixer.agree",
            public=True,
        ) from None
    return f"in {format_count(done, 'round')}, agents met only through the mixer"


def _is_deterministic(plan: Plan, setup: Setup, release: ReleasePolicy, rounds: int) -> bool:
    """Tell whether a shadow that sees all rows behaves like the algorithm itself."""
    try:
        _run_shadowed(plan, setup, release, agents=[None], rounds=rounds)
    except IsolationViolation:
        return False
    return True


def _run_shadowed(
    plan: Plan, setup: Setup, release: ReleasePolicy, agents: Sequence[int | None], rounds: int
) -> int:
    """Run the algorithm with a shadow for each of `agents`, and return the rounds completed."""
    # Each lookup executes the user's file afresh, so the instances share no global variable.
    method = find_algorithm(plan.run.algorithm)
    shadows = {agent: find_algorithm(plan.run.algorithm) for agent in agents}
    settings = ShadowSettings(method, shadows, device=setup.start.x.device)
    shadowed = replace(method, kind=ShadowedAlgorithm, settings=settings)
    runner = start_runner(plan, setup, release, ignore_warning, method=shadowed)
    trainer = Trainer(runner)
    try:
        run_without_evaluating(trainer, last_round=rounds)
    except UserCodeError:
        raise
    except RunError:
        pass  # The algorithm has diverged, which a run will explain.
    return runner.done
