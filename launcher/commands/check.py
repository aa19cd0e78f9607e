"""`dsbo check`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dsbo_node.algorithms.pace import ALPHA
from dsbo_node.engine.attempt import Attempt
from dsbo_node.engine.engine import Engine
from dsbo_node.engine.evaluation import Point
from dsbo_node.engine.workspace import Workspace, torch_settings
from dsbo_node.errors import SettingError, explained, some
from dsbo_node.folders import RunFolder
from dsbo_node.graph.graph import Graph
from dsbo_node.plan import Plan
from dsbo_node.problems.second_order import NoSecondDerivative
from launcher import words
from launcher.display import Display
from launcher.interrupts import Interrupts
from launcher.sim.pooled import CannotSolve, Pooled, is_small
from launcher.sim.simulator import SimObserver
from launcher.sim.transport import SimTransport

LISTED_NODES = 16
BARELY_MIXES = 0.99
ROUGH_ESTIMATE = 0.25


def check_run(plan: Plan) -> None:
    display = Display(rounds=1, quiet=False)
    try:
        with torch_settings(plan.run):
            work, transport = _set_up(plan, display)
            trial = _try_one_round(plan, work, transport)
        if is_small(work):
            trial.append(("gradient", _check_hypergradient(plan, display)))
        else:
            trial.append(("gradient", "not checked; for that, try fewer rows or a smaller model"))
    except SettingError as error:
        raise explained(error, plan.source) from None
    print(f"{plan.source} is valid: {words.title(plan)}")
    for label, text in [*_graph_rows(plan.graph), *trial]:
        print(f"  {label:<10} {text}")
    if (rho := plan.graph.spectrum.rho) > BARELY_MIXES:
        display.warn(
            f"this graph barely mixes (ρ = {rho:.6g}); add edges, or use an exponential or "
            "random-regular graph"
        )


def _set_up(plan: Plan, display: Display) -> tuple[Workspace, SimTransport]:
    """All agents, in this process, writing nothing."""
    observer, nowhere = SimObserver(display, Interrupts()), Path()
    engine = Engine(plan, range(len(plan.graph)), RunFolder(nowhere), nowhere, observer)
    transport = SimTransport(plan)
    return engine.set_up(transport), transport


def _check_hypergradient(plan: Plan, display: Display) -> str:
    """At the starting x, in float64, on all rows, with both inner problems solved exactly."""
    alpha = getattr(plan.run.algorithm, "alpha", None) or ALPHA
    exact = replace(plan, run=plan.run.model_copy(update={"dtype": "float64"}))
    with torch_settings(exact.run):
        work = _set_up(exact, display)[0]
        try:
            pooled, (x, y) = Pooled(work), work.start
            truth, estimate = pooled.hypergradient(x, y), pooled.penalty_estimate(x, y, alpha)
        except CannotSolve as error:
            return f"not checked: {error}"
        except NoSecondDerivative as error:
            return f"not checked: {error.cause}"
    if truth.norm() < 1e-12:
        return (
            f"the hypergradient is zero at the start; its estimate has norm {estimate.norm():.2g}"
        )
    error_share = float((estimate - truth).norm() / truth.norm())
    if error_share > ROUGH_ESTIMATE:
        display.warn(
            f"the hypergradient estimate is {error_share:.0%} off; raise algorithm.alpha, "
            "and if that does not help, check any closed-form gradients"
        )
    return f"the estimate at α = {alpha:g} is within {error_share:.2%} of implicit differentiation"


def _try_one_round(plan: Plan, work: Workspace, transport: SimTransport) -> list[tuple[str, str]]:
    with torch.no_grad():
        attempt = Attempt(work, plan.graph, transport, Point(*work.start))
        attempt.evaluate(0.0)
        steps = attempt.algorithm.steps(attempt.state)
        transport.meter.sent[:] = 0
        attempt.step()
    sent = transport.meter.sent
    busiest = np.bincount(transport.meter.arcs.source, sent, 1).max()
    traffic = (
        f"{words.size(sent.sum())} per round ({sent.sum():,} bytes), "
        f"{words.size(busiest)} from the busiest node, "
        f"{words.size(sent.sum() * plan.run.algorithm.rounds)} in all"
    )
    return [*_problem_rows(work), ("steps", words.steps(steps)), ("traffic", traffic)]


def _graph_rows(graph: Graph) -> list[tuple[str, str]]:
    rows = [("graph", f"{words.counted(len(graph.edges), 'edge')}, degree {_span(graph.degrees)}")]
    if 1 < len(graph) <= LISTED_NODES:
        for agent, name in enumerate(graph.names):
            peers = graph.arcs(range(agent, agent + 1)).target
            rows.append(("", f"{name}: {some(graph.names[peer] for peer in peers)}"))
    rho = graph.spectrum.rho
    rounds = math.ceil(math.log(0.1) / math.log(rho)) if 0 < rho < 1 else 1
    pace = f"a difference shrinks tenfold in {words.counted(rounds, 'exchange')}"
    return [*rows, ("mixing", f"ρ = {rho:.6g}; {pace}")]


def _problem_rows(work: Workspace) -> list[tuple[str, str]]:
    splits = {"training": work.train, "validation": work.val, "test": work.test}
    rows = [
        (
            "rows",
            ", ".join(f"{_span(s.counts)} {name}" for name, s in splits.items()) + " per agent",
        )
    ]
    if classes := work.description["classes"]:
        rows.append(("classes", some(classes, 12)))
    if features := work.description["features"]:
        rows.append(("features", some(features, 12)))
    for level, space in (("x", work.x), ("y", work.y)):
        names = some(
            f"{entry.name} {list(entry.shape)}{' (local)' if entry.local else ''}"
            for entry in space.entries
        )
        rows.append((level, f"{words.counted(space.size, 'value')}: {names}"))
    return rows


def _span(counts: np.ndarray) -> str:
    low, high = counts.min(), counts.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
