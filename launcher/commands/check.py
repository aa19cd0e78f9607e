"""`dsbo check`."""

import math

import numpy as np
import torch

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.algorithms.parts.alpha import SMALLEST_ALPHA
from dsbo_node.config.algorithms import OwnAlgorithmSettings
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.trainer import Trainer
from dsbo_node.errors import SettingError, explained, some
from dsbo_node.graph.graph import Graph
from dsbo_node.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.privacy.policy import PrivateReleasePolicy
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.trusted_code import remember_code
from launcher.checks.hypergradient import check_hypergradient
from launcher.checks.isolation import check_isolation
from launcher.checks.resuming import check_resuming
from launcher.sim.availability import DeviceAvailability
from launcher.sim.dry_run import run_without_evaluating, set_up_all_agents, start_runner
from launcher.sim.exact_solver import is_quick_to_solve
from launcher.terminal.console import Console
from launcher.terminal.formatting import format_bytes, format_count
from launcher.terminal.run_descriptions import (
    describe_class_counts,
    describe_plan,
    describe_step_sizes,
)

LISTED_NODES, LISTED_PHASES = 16, 4
BARELY_MIXES = 0.99


def check_run(plan: Plan) -> None:
    console = Console()
    remember_code(plan.run)
    try:
        DeviceAvailability(plan)  # reads any traces
        with process_settings(plan.run):
            release = choose_release_policy(plan, ledger_path=None)
            setup = set_up_all_agents(plan, release, console.warn)
            steps, rho, trial = _try_rounds(plan, setup, release, console)
            if isinstance(plan.run.algorithm, OwnAlgorithmSettings):
                trial.append(("resuming", check_resuming(plan, setup, release, console.warn)))
                trial.append(("isolation", check_isolation(plan, setup, release)))
        if is_quick_to_solve(setup):
            trial.append(
                ("gradient", check_hypergradient(plan, steps.get("alpha", SMALLEST_ALPHA), console))
            )
        else:
            trial.append(("gradient", "not checked; for that, try fewer rows or a smaller model"))
    except SettingError as error:
        raise explained(error, plan.source) from None
    print(f"{plan.source} is valid: {describe_plan(plan)}")
    for label, text in [*_graph_rows(plan.graph), _mixing_row(plan, rho), *trial]:
        print(f"  {label:<10} {text}")
    if setup.refusal:
        console.warn(f"real nodes would refuse this run: {setup.refusal}")
    if rho > BARELY_MIXES:
        console.warn(
            f"this graph barely mixes (ρ = {rho:.6g}); add edges, use an exponential or "
            "random-regular graph, or raise algorithm.consensus_steps"
        )


def _try_rounds(
    plan: Plan, setup: Setup, release: ReleasePolicy, console: Console
) -> tuple[dict[str, float], float, list[tuple[str, str]]]:
    """One for each phase of the graph. Gives the steps, ρ of a mix, and rows to print."""
    method = find_algorithm(plan.run.algorithm)
    rounds = min(len(plan.graph.schedule.phases), plan.run.algorithm.rounds)
    if plan.is_elastic:
        method.require_change_of_view()
    with torch.no_grad():
        runner = start_runner(plan, setup, release, console.warn, method=method)
        trainer = Trainer(runner)
        runner.evaluate()
        steps = runner.step_sizes
        transport = runner.transport
        transport.meter.forget_costs()
        run_without_evaluating(trainer, last_round=rounds)
    sent = transport.meter.state.sent
    total, busiest = sent.sum() // rounds, np.bincount(transport.meter.arcs.source, sent, 1).max()
    traffic = (
        f"{format_bytes(total)} per round ({total:,} bytes), "
        f"{format_bytes(busiest / rounds)} from the busiest node, "
        f"{format_bytes(total * plan.run.algorithm.rounds)} in all"
    )
    rows = [
        *_problem_rows(setup, release),
        ("steps", describe_step_sizes(steps)),
        ("traffic", traffic),
    ]
    return steps, runner.algorithm.context.spectrum.rho, rows


def _graph_rows(graph: Graph) -> list[tuple[str, str]]:
    summary = f"{format_count(len(graph.edges), 'edge')}, degree {_span(graph.degrees)}"
    schedule = graph.schedule
    if not schedule.is_static_undirected:
        sending = [np.bincount(phase.senders, minlength=len(graph)) for phase in schedule.phases]
        weights = "doubly stochastic" if graph.is_balanced else "push-pull"
        summary += f"; a node sends to {_span(np.array(sending))} at a time, with {weights} weights"
    rows = [("graph", summary)]
    if 1 < len(graph) <= LISTED_NODES and len(schedule.phases) <= LISTED_PHASES:
        arrow = " →" if schedule.is_directed else ":"
        for agent, name in enumerate(graph.names):
            targets = (phase.receivers[phase.senders == agent] for phase in schedule.phases)
            turns = (some(graph.names[peer] for peer in peers) or "nobody" for peers in targets)
            rows.append(("", f"{name}{arrow} {'; then '.join(turns)}"))
    return rows


def _mixing_row(plan: Plan, rho: float) -> tuple[str, str]:
    steps = plan.run.algorithm.consensus_steps
    mixes = math.ceil(math.log(0.1) / math.log(rho) - 1e-6) if 0 < rho < 1 else 1
    pace = f"a difference shrinks tenfold in {format_count(mixes * steps, 'exchange')}"
    return "mixing", f"ρ = {rho:.6g}{f' for {steps} exchanges' * (steps > 1)}; {pace}"


def _problem_rows(setup: Setup, release: ReleasePolicy) -> list[tuple[str, str]]:
    splits = {"training": setup.train, "validation": setup.val, "test": setup.test}
    splits |= {"held out": setup.holdout} if setup.rows.holdout else {}
    rows = [
        (
            "rows",
            ", ".join(f"{_span(s.counts)} {name}" for name, s in splits.items()) + " per agent",
        )
    ]
    if isinstance(release, PrivateReleasePolicy):
        steps = [budget.schedule["train"][ReleaseKind.STEP] for budget in release.budgets.values()]
        noise = max(step.noise for step in steps)
        clipping = f"rows' gradients are clipped to about {release.setup.scales.clipping_bound:.2g}"
        rows.append(("privacy", f"{clipping}; the noise multiplier is at most {noise:.3g}"))
    if classes := setup.description["classes"]:
        rows.append(("classes", describe_class_counts(setup.classes) or some(classes, 12)))
    if features := setup.description["features"]:
        rows.append(("features", some(features, 12) + ", sparse" * setup.train.is_sparse))
    for level, layout in (("x", setup.x), ("y", setup.y)):
        names = some(
            f"{entry.name} {list(entry.shape)}{' (local)' if entry.local else ''}"
            for entry in layout.entries
        )
        rows.append((level, f"{format_count(layout.size, 'value')}: {names}"))
    return rows


def _span(counts: np.ndarray) -> str:
    low, high = counts.min(), counts.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
