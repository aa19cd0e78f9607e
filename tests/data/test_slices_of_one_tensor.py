"""Agents' rows that lie end to end are stacked without a copy, and any others with one."""

import pytest
import torch

from dsbo_node.data.sparse_tensors import concatenate_rows

WHOLE = torch.arange(60.0).view(10, 6)


@pytest.mark.parametrize(
    ("parts", "is_copied"),
    [
        (WHOLE.split(4), False),
        ([WHOLE[2:3], WHOLE[3:3], WHOLE[3:7]], False),
        ([WHOLE[:3], WHOLE[4:]], True),
        ([WHOLE[5:], WHOLE[:5]], True),
        ([WHOLE[:2], WHOLE[:2]], True),
        (WHOLE[:, :3].split(5), True),
        ([WHOLE[:5], WHOLE.clone()[5:]], True),
    ],
)
def test_the_result_is_that_of_cat(parts, is_copied):
    joined = concatenate_rows(parts)
    assert torch.equal(joined, torch.cat(list(parts)))
    assert (joined.untyped_storage().data_ptr() != WHOLE.data_ptr()) == is_copied
