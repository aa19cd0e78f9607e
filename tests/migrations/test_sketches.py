"""A sketch of an earlier format keeps its directions, also where an absent agent holds it."""

import torch

from dsbo_node.algorithms.parts.low_rank import make_test_matrix
from dsbo_node.migrations.checkpoint_editor import CheckpointEditor, StoredDataclassFields
from dsbo_node.migrations.sketches import widen_sketches

LAYERS = "state.blocks.block_0.layers"


def test_a_matrix_of_low_rank_gets_the_sketch_that_it_would_have_today():
    factor = torch.randn(1, 80, 5, generator=torch.Generator().manual_seed(1))
    matrix = factor @ factor.mT
    old, new = (matrix @ make_test_matrix(80, rank, matrix) for rank in (16, 32))
    checkpoint = CheckpointEditor({}, {})
    checkpoint.set(LAYERS, [[old, torch.ones(1, 7), torch.ones(1, 80)]])
    checkpoint.set("absent_agents", StoredDataclassFields(tensors={f"{LAYERS}.0.0": old.clone()}))

    widen_sketches(checkpoint)
    (of_absent,) = checkpoint.get("absent_agents.tensors").values()
    for found in (checkpoint.get(LAYERS)[0][0], of_absent):
        torch.testing.assert_close(found, new, rtol=1e-3, atol=1e-2)
