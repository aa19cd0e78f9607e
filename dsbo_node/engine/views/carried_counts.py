"""What a process keeps by arc and by node when the view changes: costs, clocks and copies."""

from dataclasses import replace

import numpy as np

from dsbo_node.engine.comm.costs import CostCounter
from dsbo_node.engine.comm.transport import MeterState
from dsbo_node.engine.comm.weights import Mask
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.state import Snapshot


def carry_counts(saved: Snapshot | None, runner: RoundRunner, joined: Mask) -> None:
    """From the view that this process last took part in, to the one that `runner` has entered."""
    counter, meter = runner.cost_counter, runner.stage.transport.meter.state
    counter.first_round, counter.began = runner.done, np.full(1, runner.progress.seconds)
    if not saved:
        return
    before: MeterState = saved.get("meter", replace(meter))
    meter.messages, meter.agreements = before.messages, before.agreements
    meter.agreement_seconds = before.agreement_seconds
    nothing = np.zeros(0, np.int64)
    earlier = saved.get("ledger", CostCounter(nothing, nothing, nothing))
    if len(earlier.nodes):
        progress = saved.get("progress")
        counter.earlier = earlier.total(before, progress.seconds, progress.round)
    if meter.is_simulated:
        # It begins when the last member is ready, or after a wait for someone to come.
        np.maximum(meter.clock, before.clock.max(), out=meter.clock)
        counter.began = meter.clock.copy()
    if runner.compressor:
        arcs = runner.stage.transport.meter.arcs
        _, now, then = np.intersect1d(counter.arc_keys, earlier.arc_keys, return_indices=True)
        unchanged = ~(joined[arcs.source] | joined[arcs.target])[now]
        copies = saved.get("compression", None, runner.stage.setup.run.device).copies
        for channel, old in copies.items():
            new = old.new_zeros(2, len(arcs), old.shape[2])
            new[:, now[unchanged]] = old[:, then[unchanged]]
            runner.compressor.state.copies[channel] = new
