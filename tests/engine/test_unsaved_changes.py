"""What no checkpoint holds must not change, during a run or before it is resumed."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

from dsbo import Data, InputError, Problem
from tests.support.builders import small


class Remembering(nn.Linear):
    def __init__(self, remembers):
        super().__init__(3, 1)
        self.remembers = remembers
        self.register_buffer("last_row", torch.zeros(3))

    def forward(self, rows):
        if self.remembers:
            self.last_row.copy_(rows[0])
        return super().forward(rows)[:, 0]


class Fit(Problem):
    def __init__(self, remembers=False):
        self.remembers = remembers

    def load(self, agent):
        return Data(*((rows, rows.sum(1)) for rows in torch.randn(2, 60, 3)))

    def init(self, data):
        return {"unused": torch.zeros(1)}, Remembering(self.remembers)

    def upper(self, x, y, batch):
        return mse_loss(y(batch[0]), batch[1])

    lower = upper


def fit(kind, rounds=4, **params):
    return small(1, rounds, problem={"name": kind, "params": params}, data=None)


def test_a_buffer_that_keeps_a_row_is_refused_before_any_result(run):
    with pytest.raises(InputError, match=r"training changes the buffer y\.last_row"):
        run(fit(Fit, remembers=True), out="out")
    assert not list(Path("out").rglob("result.safetensors"))


def test_a_class_of_this_process_resumes_only_with_the_same_code(run):
    class Edited(Fit):
        pass

    out = run(fit(Edited)).path
    assert run(fit(Edited, 6), out=out, resume=True).summary["rounds"] == 6

    class Edited(Fit):
        def lower(self, x, y, batch):
            return 2 * self.upper(x, y, batch)

    with pytest.raises(InputError, match=r"cannot resume .*: problem methods is "):
        run(fit(Edited, 8), out=out, resume=True)
