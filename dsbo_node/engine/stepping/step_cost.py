"""This module estimates how long a model's step takes, relative to that of the device presets."""

from dsbo_node.engine.start.oracles import build_exact_oracle
from dsbo_node.engine.start.setup import Setup
from dsbo_node.graph.fleet import Fleet
from dsbo_node.problems.oracles.base import Batch
from dsbo_node.problems.user_code import user_code

# The presets are for a model with 10,000 parameters, on batches of 128 rows.
PRESET_OPERATIONS = 2 * 10_000 * 128
# This is an estimate of the share of a preset's step that no smaller model or batch saves.
FIXED_SHARE = 0.2


def estimate_step_cost(setup: Setup, fleet: Fleet) -> float:
    """Return the factor on the presets' step times, from the operations in one forward pass."""
    if not fleet.has_preset_step.any():
        return 1.0
    from torch.utils.flop_counter import FlopCounterMode  # It takes a while to import.

    batch_size = setup.run.algorithm.batch_size
    rows = int(setup.train.counts.mean()) if batch_size == "full" else batch_size
    batch = Batch([], setup.train.sample(0, rows, most_agents=1)[:1], 0)
    with FlopCounterMode(display=False) as counter, user_code(), setup.y.evaluating():
        build_exact_oracle(setup, priors=None).losses(
            "lower", setup.start.x[:1], setup.start.y[:1], batch
        )
    # torch counts neither products with a vector nor sparse ones.
    operations = counter.get_total_flops() or 2 * rows * min(setup.y.size, setup.train.row_size)
    return FIXED_SHARE + (1 - FIXED_SHARE) * operations / PRESET_OPERATIONS
