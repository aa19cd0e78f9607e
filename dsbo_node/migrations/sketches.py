"""Until format 4, `dsgda-local` sketched each matrix of a network with fewer directions."""

import re

import torch
from torch import Tensor

from dsbo_node.migrations.checkpoint_editor import CheckpointEditor


def widen_sketches(checkpoint: CheckpointEditor) -> None:
    """Give each stored sketch the rank of format 4, and keep the directions that it knew."""
    layers = "state.blocks.block_0.layers"
    stored = checkpoint.get(layers) or []
    for path, name in checkpoint.list_tensors():
        if found := re.fullmatch(rf"{re.escape(layers)}\.(\d+)\.0", path):
            _, row_squares, _ = stored[int(found[1])]
            checkpoint.tensors[name] = _widen(checkpoint.tensors[name], row_squares.shape[1])


def _widen(sketch: Tensor, rows: int) -> Tensor:
    """Turn M Ω into M Ω′, with Nyström's estimate of M."""
    _, columns, rank = sketch.shape
    if not rank:
        return sketch
    new_rank = min(32 if rows * columns <= 2**20 else 16, columns)
    old, new = (
        torch.randn(columns, each, generator=torch.Generator().manual_seed(0)).double()
        for each in (rank, new_rank)
    )
    precise = sketch.double()
    core = torch.linalg.pinv(old.mT @ precise, rtol=1e-6, hermitian=True)
    widened: Tensor = precise @ (core @ (precise.mT @ new))
    return widened.to(sketch.dtype)
