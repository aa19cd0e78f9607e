"""All that an algorithm is told of its run."""

import torch

from dsbo_node.algorithms.base import Context
from dsbo_node.algorithms.known_scales import KnownScales
from dsbo_node.algorithms.parts.schedule import automatic_alpha, pooling_alpha
from dsbo_node.config.algorithms import PRIVATE_LOCAL_STEPS
from dsbo_node.engine.comm.gossip import Gossip
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.views.stage import Stage
from dsbo_node.problems.oracle import Oracle

# The noise in y − z biases δ by 1 / α, and its size does not depend on α.
PRIVATE_ALPHA = 100.0


def _known_scales(setup: Setup) -> KnownScales | None:
    scales = setup.private_scales
    if scales is None:
        return None
    return KnownScales(
        curvature=scales.curvature,
        longest_step=scales.step,
        local_steps=PRIVATE_LOCAL_STEPS,
        alpha=PRIVATE_ALPHA,
    )


def context_for(
    stage: Stage, mixers: Gossip, oracle: Oracle, horizon: int, random: torch.Generator
) -> Context:
    setup, graph = stage.setup, stage.graph
    run, known = setup.run, _known_scales(setup)
    waits = run.algorithm.waits_for_stragglers
    pace = graph.fleet.relative_speed[stage.held]
    return Context(
        oracle=oracle,
        mixer=mixers.mixer,
        x_layout=setup.x,
        y_layout=setup.y,
        agents=len(graph),
        graph_schedule=mixers.schedule,
        spectrum=mixers.spectrum,
        horizon=horizon,
        compressed=bool(mixers.compressor),
        random=random,
        hops=graph.hops,
        is_lossy=graph.fleet.is_lossy,
        exchange_cost=mixers.estimate_cost(waits),
        alpha=known.alpha if known else automatic_alpha(setup.y, setup.rows.val),
        pooling_alpha=pooling_alpha(setup.origins[0].census) if setup.needs_all_rows else None,
        pace=None if waits or pace.min() == 1 else setup.start.x.new_tensor(pace),
        known_scales=known,
        mixing_pace=mixers.relative_mixing_rate,
    )
