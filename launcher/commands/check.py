"""`dsbo check`."""

import math
from pathlib import Path

import numpy as np
import torch

from dsbo_node.engine.attempt import Attempt
from dsbo_node.engine.engine import Engine
from dsbo_node.engine.workspace import Workspace, torch_settings
from dsbo_node.errors import SettingError, explained, some
from dsbo_node.folders import RunFolder
from dsbo_node.graph.graph import Graph
from dsbo_node.plan import Plan
from launcher import words
from launcher.display import Display
from launcher.interrupts import Interrupts
from launcher.sim.simulator import SimObserver
from launcher.sim.transport import SimTransport

LISTED_NODES = 16
BARELY_MIXES = 0.99


def check_run(plan: Plan) -> None:
    display = Display(rounds=1, quiet=False)
    try:
        with torch_settings(plan.run):
            trial = _try_one_round(plan, display)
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


def _try_one_round(plan: Plan, display: Display) -> list[tuple[str, str]]:
    """On all agents, in this process, writing nothing."""
    observer, nowhere = SimObserver(display, Interrupts()), Path()
    engine = Engine(plan, range(len(plan.graph)), RunFolder(nowhere), nowhere, observer)
    transport = SimTransport(plan.graph, plan.run.device)
    work = engine.set_up(transport)
    with torch.no_grad():
        attempt = Attempt(work, plan.graph, transport, None)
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
