"""A problem whose `load` gives the same rows to several splits is refused."""

import pytest
import torch
from torch.utils.data import Subset, TensorDataset

import dsbo
from dsbo import InputError
from tests.support.builders import small


class Loading(dsbo.Problem):
    def __init__(self, how):
        self.how = how

    def load(self, agent):
        x, y = torch.randn(100, 3), torch.randn(100)
        rows, coarse = TensorDataset(x, y), ((x > 0).float(), (y > 0).float())
        train, val = {
            "same": ((x, y), (x, y)),
            "cloned": ((x, y), (x.flip(0), y.flip(0))),
            "slices": ([t[:60] for t in coarse], [t[40:] for t in coarse]),
            "sparse": ((x.to_sparse(), y), (x.to_sparse(), y)),
            "subsets": (Subset(rows, range(60)), Subset(rows, range(40, 100))),
            "two Datasets": (rows, TensorDataset(x, y)),
            "apart": ([t[:50] for t in coarse], [t[50:] for t in coarse]),
            "other targets": ((x, y), (x, torch.randn(100))),
            "placeholders": ((torch.zeros(20, 3), torch.zeros(20)),) * 2,
        }[self.how]
        return dsbo.Data(train, val)

    def init(self, data):
        return {"unused": torch.zeros(1)}, {"w": torch.zeros(3)}

    def upper(self, x, y, batch):
        return (batch[0] @ y["w"] - batch[1]).square().mean()

    lower = upper


def loading(how):
    return small(1, 1, problem={"name": Loading, "params": {"how": how}}, data=None)


@pytest.mark.parametrize(
    ("how", "privacy"),
    [(how, None) for how in ("same", "cloned", "slices", "sparse", "subsets", "two Datasets")]
    + [(how, {"epsilon": 4}) for how in ("same", "cloned", "slices", "placeholders")],
)
def test_a_problem_that_loads_the_same_rows_twice_is_refused(run, how, privacy):
    with pytest.raises(InputError, match="the same rows as `train` and as `val`"):
        run(loading(how) | {"privacy": privacy})


@pytest.mark.parametrize("how", ["apart", "other targets", "placeholders"])
def test_a_problem_may_load_rows_that_only_look_alike(run, how):
    assert run(loading(how)).summary["status"] == "finished"
