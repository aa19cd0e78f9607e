"""These functions seed the global generators, so that the user's code is reproducible."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_torch(seed: int, device: torch.device | str) -> None:
    """Seed torch on the CPU and on the run's device.

    `torch.manual_seed` would visit every backend, which costs more than a small gradient.
    """
    torch.default_generator.manual_seed(seed)
    if str(device) != "cpu":
        torch.cuda.manual_seed(seed)  # This seeds the current GPU, which is the run's.


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators of torch's CPU, NumPy and Python for a block, and then restore them."""
    torch_state = torch.get_rng_state()
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(torch_state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
