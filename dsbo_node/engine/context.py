"""All that an algorithm is told of its run."""

import torch

from dsbo_node.algorithms.base import Context
from dsbo_node.algorithms.parts.schedule import PRIVATE_ALPHA, automatic_alpha, pooling_alpha
from dsbo_node.engine.comm.gossip import Gossip
from dsbo_node.engine.views.stage import Stage
from dsbo_node.problems.oracle import Oracle


def context_for(
    stage: Stage, gossip: Gossip, oracle: Oracle, horizon: int, random: torch.Generator
) -> Context:
    setup, graph = stage.setup, stage.graph
    run, private = setup.run, setup.private_scales
    waits = getattr(run.algorithm, "stragglers", "wait") == "wait"
    pace = graph.fleet.pace[stage.held]
    return Context(
        oracle=oracle,
        mixer=gossip.mixer,
        x_layout=setup.x,
        y_layout=setup.y,
        agents=len(graph),
        graph_schedule=gossip.schedule,
        spectrum=gossip.spectrum,
        horizon=horizon,
        compressed=bool(gossip.compressor),
        random=random,
        hops=graph.hops,
        is_lossy=graph.fleet.is_lossy,
        exchange_cost=gossip.cost(waits),
        alpha=PRIVATE_ALPHA if private else automatic_alpha(setup.y, setup.rows.val),
        pooling_alpha=pooling_alpha(setup.origins[0].census) if setup.needs_all_rows else None,
        pace=None if waits or pace.min() == 1 else setup.start.x.new_tensor(pace),
        private=private,
        mixing_pace=gossip.pace,
    )
