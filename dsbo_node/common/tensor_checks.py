"""This module tests tensors for values that are not finite, cheaply enough for every round."""

import math

from torch import Tensor


def is_finite(values: Tensor) -> bool:
    """Return whether no value is infinite or NaN."""
    # A sum is the cheapest test, and errs only where finite values overflow it.
    return math.isfinite(values.sum().item()) or bool(values.isfinite().all())
