import torch
from torch.testing import assert_close

from dsbo_node.algorithms.update_rules.muon import orthogonalize


def test_an_update_keeps_its_singular_vectors_and_evens_out_their_values():
    random = torch.Generator().manual_seed(0)
    for shape in ((2, 6, 15), (2, 15, 6)):
        matrices = 1000 * torch.randn(shape, generator=random, dtype=torch.float64)
        left, _, right = torch.linalg.svd(matrices, full_matrices=False)
        inner = left.mT @ orthogonalize(matrices, iterations=4) @ right.mT
        values = inner.diagonal(dim1=1, dim2=2)
        assert_close(inner, torch.diag_embed(values))
        assert values.min() > 0.6 and values.max() < 1.3


def test_a_gradient_of_zero_gives_no_update():
    assert not orthogonalize(torch.zeros(1, 3, 4), iterations=4).any()
