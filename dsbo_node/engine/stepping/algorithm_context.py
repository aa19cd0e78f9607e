"""This module gathers all that an algorithm is told of its run."""

import numpy as np
import torch

from dsbo_node.algorithms.base import Context
from dsbo_node.algorithms.parts.penalty_weight import choose_alpha, choose_pooling_alpha
from dsbo_node.algorithms.parts.stragglers import Stragglers
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.mixers.mixer_stack import MixerStack
from dsbo_node.problems.oracles.base import Oracle


def build_context(
    active_view: ActiveView,
    mixers: MixerStack,
    oracle: Oracle,
    horizon: int,
    random: torch.Generator,
) -> Context:
    setup, graph = active_view.setup, active_view.graph
    run, preset = setup.run, active_view.release.find_preset_steps(setup)
    waits = run.algorithm.waits_for_stragglers
    exchange_cost = mixers.estimate_cost(waits)
    stragglers = None
    if not waits and graph.fleet.relative_speed.min() < 1:
        # Only on such a graph does a missing edge keep the agents' mean. A masked mean needs every
        # member, and preset steps are planned for all rounds.
        needs_everyone = run.secure_aggregation or preset
        allows_idle_edges = graph.schedule.is_static_undirected and not needs_everyone
        speeds, held = graph.fleet.relative_speed, np.array(active_view.held)
        stragglers = Stragglers(speeds, held, exchange_cost, allows_idle_edges)
    pooling_alpha = None
    rows, hints = setup.data_infos[0].row_counts, setup.step_hints
    if setup.needs_all_rows:
        counts_fully = hints.always_fits_last or run.problem.needs_trusted_rows
        smallest = 1.0 if counts_fully else hints.smallest_alpha
        pooling_alpha = choose_pooling_alpha(rows.train, rows.val, smallest)
    return Context(
        oracle=oracle,
        mixer=mixers.mixer,
        x_layout=setup.x,
        y_layout=setup.y,
        agents=len(graph),
        graph_schedule=mixers.schedule,
        spectrum=mixers.spectrum,
        horizon=horizon,
        random=random,
        hops=mixers.hops,
        is_compressed=mixers.compressor is not None,
        is_lossy=graph.fleet.is_lossy,
        exchange_cost=exchange_cost,
        alpha=preset.alpha if preset else choose_alpha(setup.y, setup.split_totals.val, hints),
        step_hints=hints,
        row_counts=rows,
        pooling_alpha=pooling_alpha,
        stragglers=stragglers,
        preset_steps=preset,
        relative_mixing_rate=mixers.relative_mixing_rate,
    )
