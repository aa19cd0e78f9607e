"""This module carries what a process keeps for each arc and node over to a new view."""

from dataclasses import replace

import numpy as np

from dsbo_node.engine.comm.costs import CostCounter, Costs
from dsbo_node.engine.comm.transport import MeterState
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.graph.array_types import BoolArray


def carry_costs_over(saved: Snapshot | None, runner: AlgorithmRunner, joined: BoolArray) -> None:
    """Let the costs, the clocks and compression's copies go on in the view just entered.

    `saved` is from the last view that this process took part in. `joined` is over the members.
    """
    meter = runner.transport.meter
    earlier_costs = Costs()
    if saved:
        earlier_meter: MeterState = saved.get("meter", replace(meter.state))
        meter.continue_from(earlier_meter)
        empty = np.zeros(0, np.int64)
        earlier_counter: CostCounter = saved.get("costs", CostCounter(empty, empty, empty))
        if len(earlier_counter.nodes):  # An upgraded checkpoint may not say what it has counted.
            progress = saved.get("progress")
            earlier_costs = earlier_counter.total(earlier_meter, progress.seconds, progress.round)
        _carry_copies_over(saved, runner, earlier_counter, joined)
    runner.cost_counter.begin_view(earlier_costs, meter.state, runner.progress.seconds, runner.done)


def _carry_copies_over(
    saved: Snapshot, runner: AlgorithmRunner, earlier_counter: CostCounter, joined: BoolArray
) -> None:
    """Keep compression's public copies on the arcs whose two ends have both stayed."""
    if not runner.compressor:
        return
    arcs = runner.transport.meter.arcs
    _, new_places, old_places = np.intersect1d(
        runner.cost_counter.arc_keys, earlier_counter.arc_keys, return_indices=True
    )
    is_kept = ~(joined[arcs.source] | joined[arcs.target])[new_places]
    earlier_state = saved.get("compression", None, runner.setup.run.device)
    runner.compressor.state.take_copies(
        earlier_state.copies, len(arcs), old_places[is_kept], new_places[is_kept]
    )
