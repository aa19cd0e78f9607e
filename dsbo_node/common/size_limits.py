"""This module refuses sizes before any memory is spent on them. docs/reference.md states them."""

from dsbo_node.common.errors import SettingError

# One process may hold this many values of x and y. A run needs 20 or more copies of each.
MAX_VARIABLES = 2**29
MAX_BATCH_VALUES = 2**30  # One agent's batch may have this many values.
MAX_BATCH_ROWS = 2**26  # One process may draw this many rows at once.
LARGE_BATCH = 2**16  # A batch of more rows than this must be no larger than the data.
MAX_FEATURES = 2_000_000  # Sparse rows may have this many features.
MAX_SYNTHETIC_CELLS = 10**9  # Each synthetic split may have this many cells on one machine.
MAX_TARGET_VALUES = 250_000_000  # A split's sparse targets may have this many values once dense.


def require_variables_fit(values: int, agents: int, key: str) -> None:
    """Refuse x and y if their `values`, for each of the held `agents`, are too many to hold."""
    if values * agents > MAX_VARIABLES:
        each = f" for each of {agents:,} agents" if agents > 1 else ""
        raise SettingError(
            key,
            f"x and y have {values:,} values{each}, and one process may hold {MAX_VARIABLES:,}; "
            "make the model smaller",
        )


def require_batch_fits(key: str, size: int, most_rows: float, agents: int, row_size: int) -> None:
    """Refuse a batch that is far larger than the data, or too large to draw at once.

    Args:
        key: The setting of the `algorithm` section that gives the size.
        size: The rows in one agent's batch.
        most_rows: The rows of the agent that has most, rounded up.
        agents: The number of agents that this process holds.
        row_size: The values in one row.
    """
    if size > max(LARGE_BATCH, most_rows):
        raise SettingError(
            f"algorithm.{key}", f"{size:,} is more than any agent's rows; lower it, or write `full`"
        )
    if size * agents > MAX_BATCH_ROWS or size * row_size > MAX_BATCH_VALUES:
        raise SettingError(
            f"algorithm.{key}",
            f"a process may draw {MAX_BATCH_ROWS:,} rows at once, and an agent "
            f"{MAX_BATCH_VALUES:,} values; lower it",
        )


def require_dense_targets_fit(values: int) -> None:
    """Refuse a split's sparse targets if they would have too many `values` once dense."""
    if values > MAX_TARGET_VALUES:
        raise SettingError(
            "problem",
            f"a split's last tensor is its targets, which become dense, and {values:,} values pass "
            f"the limit of {MAX_TARGET_VALUES:,}; put another tensor last",
        )


def require_synthetic_fits(rows: int, features: int, agents: int) -> None:
    """Refuse a synthetic split that is too large to generate on one machine."""
    if rows * features * agents > MAX_SYNTHETIC_CELLS:
        raise SettingError(
            "data.rows",
            f"rows × features × agents may be at most {MAX_SYNTHETIC_CELLS:,} on one machine; "
            "lower one",
        )
