"""How much longer this model's step takes than that which the device presets are for."""

from dsbo_node.engine.start.oracles import build_exact_oracle
from dsbo_node.engine.start.setup import Setup
from dsbo_node.graph.fleet import Fleet
from dsbo_node.problems.oracle import Batch
from dsbo_node.problems.user_code import user_code

PRESET_OPERATIONS = 2 * 10_000 * 128  # in a forward pass of 10,000 parameters on 128 rows
FIXED_SHARE = 0.2  # of a preset's step, an estimate of what no smaller model or batch saves


def relative_work(setup: Setup, fleet: Fleet) -> float:
    """From the multiplications and additions in one agent's lower loss on one batch."""
    if not fleet.has_preset_step.any():
        return 1.0
    from torch.utils.flop_counter import FlopCounterMode  # it takes a while to import

    size, counts = setup.run.algorithm.batch_size, setup.train.counts
    rows = int(counts.mean()) if size == "full" else size
    batch = Batch([], setup.train.sample(0, rows, most_agents=1)[:1], 0)
    oracle = build_exact_oracle(setup, priors=None)
    with FlopCounterMode(display=False) as counter, user_code(), setup.y.evaluating():
        oracle.losses("lower", setup.start.x[:1], setup.start.y[:1], batch)
    # torch counts neither products with a vector nor sparse ones.
    operations = counter.get_total_flops() or 2 * rows * min(setup.y.size, setup.train.row_size)
    return FIXED_SHARE + (1 - FIXED_SHARE) * operations / PRESET_OPERATIONS
