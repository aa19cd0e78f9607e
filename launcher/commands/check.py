"""`dsbo check` sets a run up in this process, tries a few rounds, and describes what it finds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.algorithms.parts.penalty_weight import SMALLEST_ALPHA
from dsbo_node.common.errors import SettingError, as_user_error, join_limited
from dsbo_node.config.algorithms import OwnAlgorithmSettings
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.trainer import Trainer
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.user_code.trust_store import remember_code
from launcher.checks.agent_isolation.check import check_isolation
from launcher.checks.hypergradient_accuracy import check_hypergradient
from launcher.checks.resume_equivalence import check_resuming
from launcher.commands.check_output_text import (
    describe_graph,
    describe_mixing,
    describe_problem,
    describe_traffic,
)
from launcher.commands.check_review import compute_fingerprint, print_review, print_what_is_sent
from launcher.sim.availability import DeviceAvailability
from launcher.sim.dry_run import run_without_evaluating, set_up_all_agents, start_runner
from launcher.sim.exact_solver import is_quick_to_solve
from launcher.terminal.console import Console
from launcher.terminal.formatting import LabelledLine
from launcher.terminal.run_descriptions import describe_plan, describe_step_sizes

MAX_RHO_WITHOUT_WARNING = 0.99


@dataclass(frozen=True)
class _TrialMeasurements:
    """This is what the trial rounds have shown.

    Attributes:
        rho: The factor by which one mix shrinks a difference between the agents.
        bytes_per_round: The mean traffic of all nodes together.
        busiest_bytes_per_round: The mean traffic from the node that sends most.
    """

    step_sizes: dict[str, float]
    rho: float
    bytes_per_round: int
    busiest_bytes_per_round: float


def check_run(plan: Plan) -> None:
    """Print what the run would be like. A mistake in its files or settings raises an error."""
    if absent := _list_sites_elsewhere(plan):
        print_review(plan, name=None)
        print_what_is_sent(plan, name=None, details={})
        print(
            f"\nNo round was tried, since the files of {join_limited(absent)} are not here. Each "
            "site tests its own by `dsbo check` with --name."
        )
        return
    console = Console()
    remember_code(plan.run)
    try:
        DeviceAvailability(plan)  # This reads any availability traces, and refuses bad ones.
        with process_settings(plan.run):
            release = choose_release_policy(plan, ledger_path=None)
            setup = set_up_all_agents(plan, release, console.warn)
            trial = _try_rounds(plan, setup, release, console)
            lines = _describe_run(plan, setup, release, trial)
            if isinstance(plan.run.algorithm, OwnAlgorithmSettings):
                lines.append(("resuming", check_resuming(plan, setup, release, console.warn)))
                lines.append(("isolation", check_isolation(plan, setup, release)))
        if is_quick_to_solve(setup):
            alpha = trial.step_sizes.get("alpha", SMALLEST_ALPHA)
            lines.append(("gradient", check_hypergradient(plan, alpha, console)))
        else:
            lines.append(("gradient", "not checked; for that, try fewer rows or a smaller model"))
    except SettingError as error:
        raise as_user_error(error, plan.source) from None

    lines.append(("fingerprint", compute_fingerprint(plan)))
    print(f"{plan.source} is valid: {describe_plan(plan)}")
    for label, text in lines:
        print(f"  {label:<11} {text}")
    if setup.refusal:
        console.warn(f"real nodes would refuse this run: {setup.refusal}")
    if trial.rho > MAX_RHO_WITHOUT_WARNING:
        console.warn(
            f"this graph barely mixes (ρ = {trial.rho:.6g}); add edges, use an exponential or "
            "random-regular graph, or raise algorithm.consensus_steps"
        )


def _list_sites_elsewhere(plan: Plan) -> list[str]:
    """Return the sites whose files are not here, if the run is meant for several machines."""
    nodes = plan.run.topology.nodes_and_hubs
    if not any(node.address or node.host for node in nodes.values()):
        return []
    files = {name: node.list_paths() for name, node in nodes.items()}
    return [name for name, paths in files.items() if paths and not any(map(Path.exists, paths))]


@torch.no_grad()
def _try_rounds(
    plan: Plan, setup: Setup, release: ReleasePolicy, console: Console
) -> _TrialMeasurements:
    """Evaluate the starting point, and run one round for each phase of the graph."""
    method = find_algorithm(plan.run.algorithm)
    if plan.is_elastic:
        method.require_change_of_view()
    runner = start_runner(plan, setup, release, console.warn, method=method)
    trainer = Trainer(runner)
    runner.evaluate()
    step_sizes = runner.step_sizes
    meter = runner.transport.meter
    meter.forget_costs()  # Only the rounds' own traffic is to be counted.
    rounds = min(len(plan.graph.schedule.phases), plan.run.algorithm.rounds)
    run_without_evaluating(trainer, last_round=rounds)
    bytes_by_node = np.bincount(meter.arcs.source, weights=meter.state.sent, minlength=1)
    return _TrialMeasurements(
        step_sizes=step_sizes,
        rho=runner.algorithm.context.spectrum.rho,
        bytes_per_round=int(meter.state.sent.sum() // rounds),
        busiest_bytes_per_round=bytes_by_node.max() / rounds,
    )


def _describe_run(
    plan: Plan, setup: Setup, release: ReleasePolicy, trial: _TrialMeasurements
) -> list[LabelledLine]:
    algorithm = plan.run.algorithm
    traffic = describe_traffic(
        trial.bytes_per_round, trial.busiest_bytes_per_round, rounds=algorithm.rounds
    )
    return [
        *describe_graph(plan.graph),
        ("mixing", describe_mixing(trial.rho, algorithm.consensus_steps)),
        *describe_problem(setup, release),
        ("steps", describe_step_sizes(trial.step_sizes)),
        ("traffic", traffic),
    ]
