"""What the methods that send whole matrices cannot do."""

from dsbo_node.algorithms.base import Context
from dsbo_node.errors import SettingError

MAX_BYTES = 2**30  # of matrices in one process's state; steps need a few times that


def require_matrices_fit(name: str, context: Context, entries: int, like_bytes: int) -> None:
    """`entries` is what one agent stores, and `like_bytes` one entry's size over our agents."""
    x, y = context.x_layout, context.y_layout
    if x.has_local or y.has_local:
        raise SettingError(
            "algorithm.name", f"{name} cannot keep local variables local; use d-soba", public=True
        )
    if entries * like_bytes > MAX_BYTES:
        raise SettingError(
            "algorithm.name",
            f"with {x.size:,} values in x and {y.size:,} in y, {name} needs "
            f"{entries * like_bytes / 2**30:,.1f} GiB of matrices, and the limit is 1 GiB; "
            "use d-soba or ma-dsbo, which form none",
            public=True,
        )
