"""These functions run rounds with all agents in this process, and write no file.

Checks, pilots and baselines use them. They have the round loop of a real run, but no engine.
"""

import numpy as np

from dsbo_node.algorithms.catalog import Method, find_algorithm
from dsbo_node.common.run_warnings import Warn
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.engine.stepping.step_cost import estimate_step_cost
from dsbo_node.engine.trainer import Outcome, Trainer
from dsbo_node.planning.plan import Plan
from launcher.sim.transport import SimTransport


def set_up_all_agents(
    plan: Plan, release: ReleasePolicy, warn: Warn, transport: SimTransport | None = None
) -> Setup:
    """Load every agent's rows, and set the run up as for round 0."""
    builder = SetupBuilder(plan, range(len(plan.graph)), release.setup, warn, is_real_node=False)
    transport = transport or SimTransport(plan.graph, plan.run.seed)
    return builder.build(transport, SharedMetadata(), plan.graph.names)


def start_runner(
    plan: Plan,
    setup: Setup,
    release: ReleasePolicy,
    warn: Warn,
    *,
    method: Method | None = None,
    transport: SimTransport | None = None,
) -> AlgorithmRunner:
    """Start an algorithm with every node as a member.

    By default it is the run's algorithm, whose file is executed afresh, as in a new process.
    """
    graph = plan.graph
    active_view = ActiveView(
        setup=setup,
        graph=graph,
        transport=transport or SimTransport(graph, plan.run.seed),
        release=release,
        numbers=np.arange(len(graph)),
        step_cost=estimate_step_cost(setup, graph.fleet),
    )
    return AlgorithmRunner(active_view, method or find_algorithm(setup.run.algorithm), warn)


def run_without_evaluating(trainer: Trainer, last_round: int) -> None:
    """Run the rounds up to `last_round`, unless the run is complete before."""

    def stop_at_last_round() -> Outcome | None:
        is_over = trainer.runner.done >= last_round or trainer.is_complete
        return "stopped" if is_over else None

    trainer.run_rounds(stop_at_last_round, evaluates=False)
