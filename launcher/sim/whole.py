"""All agents of a run in this process, for trials that write nothing."""

import numpy as np

from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.views.stage import Stage
from dsbo_node.engine.work import relative_work
from dsbo_node.plan import Plan
from dsbo_node.run_warnings import Warn
from launcher.sim.transport import SimTransport


def whole_stage(plan: Plan, setup: Setup, release: ReleasePolicy) -> Stage:
    """With every node as a member."""
    graph, work = plan.graph, relative_work(setup, plan.graph.fleet)
    return Stage(
        setup, graph, SimTransport(graph, plan.run.seed), release, np.arange(len(graph)), work
    )


def whole_setup(
    plan: Plan, release: ReleasePolicy, warn: Warn, transport: SimTransport | None = None
) -> Setup:
    builder = SetupBuilder(plan, range(len(plan.graph)), release.setup, warn, is_real_node=False)
    transport = transport or SimTransport(plan.graph, plan.run.seed)
    return builder.build(transport, SharedMetadata(), plan.graph.names)
