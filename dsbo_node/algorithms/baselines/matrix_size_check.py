"""This module refuses the problems that are beyond a method which sends whole matrices."""

from dsbo_node.algorithms.base import Context
from dsbo_node.common.errors import SettingError

# This limits the matrices in one process's state. A step needs a few times as much.
MAX_BYTES = 2**30


def require_matrices_fit(name: str, context: Context, entries: int, entry_bytes: int) -> None:
    """Refuse local variables, and matrices that would not fit into memory.

    One agent stores so many `entries`. One entry takes `entry_bytes` for all agents of a process.
    """
    x = context.x_layout
    y = context.y_layout
    if x.has_local or y.has_local:
        raise SettingError(
            "algorithm.name", f"{name} cannot keep local variables local; use d-soba", public=True
        )
    if entries * entry_bytes > MAX_BYTES:
        raise SettingError(
            "algorithm.name",
            f"with {x.size:,} values in x and {y.size:,} in y, {name} needs "
            f"{entries * entry_bytes / 2**30:,.1f} GiB of matrices, and the limit is 1 GiB; "
            "use d-soba or ma-dsbo, which form none",
            public=True,
        )
