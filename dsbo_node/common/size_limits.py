"""Sizes that are refused before any memory is spent on them. docs/reference.md states them."""

from dsbo_node.common.errors import SettingError

MAX_VARIABLES = 2**29  # values of x and y in one process; a run needs 20 or more copies of each
MAX_BATCH_VALUES = 2**30  # in one agent's batch
MAX_BATCH_ROWS = 2**26  # in one process
LARGE_BATCH = 2**16  # rows; a larger batch must be no larger than the data
MAX_FEATURES = 2_000_000  # of sparse rows
MAX_SYNTHETIC_CELLS = 10**9  # of each split, on one machine
MAX_TARGET_VALUES = 250_000_000  # of one split, where `load` gives them sparse


def require_variables_fit(values: int, agents: int, key: str) -> None:
    if values * agents > MAX_VARIABLES:
        each = f" for each of {agents:,} agents" if agents > 1 else ""
        raise SettingError(
            key,
            f"x and y have {values:,} values{each}, and one process may hold {MAX_VARIABLES:,}; "
            "make the model smaller",
        )


def require_batch_fits(key: str, size: int, most_rows: int, agents: int, row_size: int) -> None:
    if size > max(LARGE_BATCH, most_rows):
        raise SettingError(
            f"algorithm.{key}",
            f"{size:,} is more than any agent's {most_rows:,} rows; lower it, or write `full`",
        )
    if size * agents > MAX_BATCH_ROWS or size * row_size > MAX_BATCH_VALUES:
        raise SettingError(
            f"algorithm.{key}",
            f"a process may draw {MAX_BATCH_ROWS:,} rows at once, and an agent "
            f"{MAX_BATCH_VALUES:,} values; lower it",
        )


def require_dense_targets_fit(values: int) -> None:
    if values > MAX_TARGET_VALUES:
        raise SettingError(
            "problem",
            f"a split's last tensor is its targets, which become dense, and {values:,} values pass "
            f"the limit of {MAX_TARGET_VALUES:,}; put another tensor last",
        )


def require_synthetic_fits(rows: int, features: int, agents: int) -> None:
    if rows * features * agents > MAX_SYNTHETIC_CELLS:
        raise SettingError(
            "data.rows",
            f"rows × features × agents may be at most {MAX_SYNTHETIC_CELLS:,} on one machine; "
            "lower one",
        )
