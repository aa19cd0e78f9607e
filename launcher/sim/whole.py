"""All agents of a run in this process, for trials that write nothing."""

import numpy as np

from dsbo_node.engine.start.preparation import Preparation
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.views.stage import Stage
from dsbo_node.engine.work import relative_work
from dsbo_node.plan import Plan
from dsbo_node.run_warnings import Warn
from launcher.sim.transport import SimTransport


def whole_stage(plan: Plan, setup: Setup) -> Stage:
    """With every node as a member."""
    graph, work = plan.graph, relative_work(setup, plan.graph.fleet)
    return Stage(setup, graph, SimTransport(graph, plan.run.seed), np.arange(len(graph)), work)


def whole_setup(plan: Plan, warn: Warn, transport: SimTransport | None = None) -> Setup:
    everyone = Preparation(plan, range(len(plan.graph)), warn)
    return everyone.agree(transport or SimTransport(plan.graph, plan.run.seed))
