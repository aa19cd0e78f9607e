"""Five agents' ridge regressions, whose exact bilevel solution is in ridge.json."""

import json
from pathlib import Path

import numpy as np
import torch

from dsbo import Data, Problem

FIXTURE = json.loads(Path(__file__).with_name("ridge.json").read_text())


class Ridge(Problem):
    def load(self, agent):
        own = FIXTURE["agents"][agent.index % 5]
        return Data(_twice(own["train"]), _twice(own["val"]))

    def init(self, data):
        return {"log_l2": torch.zeros(4)}, {"w": torch.zeros(4)}

    def upper(self, x, y, batch):
        return _error(y, batch) + 0.005 * x["log_l2"].square().sum()

    def lower(self, x, y, batch):
        return _error(y, batch) + (x["log_l2"].exp() * y["w"].square()).sum() / 2


def _twice(rows):
    """Real nodes need more rows than the fixture has, and repeating them changes no mean."""
    return tuple(torch.tensor(part * 2) for part in rows)


def _error(y, batch):
    features, targets = batch
    return (features @ y["w"] - targets).square().mean() / 2


class FirstValidates(Ridge):
    """Only the first agent has validation rows, unless the others get `copies` of them."""

    def __init__(self, copies=False):
        self.copies = copies

    def load(self, agent):
        val = _twice(FIXTURE["agents"][0]["val"])
        kept = None if self.copies or not agent.index else 0
        return Data(super().load(agent).train, tuple(part[:kept] for part in val))


class QuickRidge(Ridge):
    """The same losses with every agent's rows as one Gram matrix, for the many long runs."""

    def load(self, agent):
        def gram(rows):
            table = torch.column_stack(rows)
            # Real nodes need more rows than features, so the one row is repeated.
            return ((table.T @ table / len(table)).repeat(26, 1, 1),)

        data = super().load(agent)
        return Data(gram(data.train), gram(data.val))

    def upper(self, x, y, batch):
        return _quadratic(y, batch) + 0.005 * x["log_l2"].square().sum()

    def lower(self, x, y, batch):
        return _quadratic(y, batch) + (x["log_l2"].exp() * y["w"].square()).sum() / 2

    def upper_gradients(self, x, y, batch):
        return {"log_l2": 0.01 * x["log_l2"]}, {"w": _slope(y, batch)}

    def lower_gradients(self, x, y, batch):
        decay = np.exp(x["log_l2"]) * y["w"]
        return {"log_l2": decay * y["w"] / 2}, {"w": _slope(y, batch) + decay}

    def lower_products(self, x, y, batch):
        decay, (gram,) = np.exp(x["log_l2"]) * y["w"], batch
        first, second = np.array([[1], [0]]), np.array([[0], [1]])
        in_y = y["w"] @ gram[:, 0, :4, :4] - first * gram[:, :1, 4, :4] + decay
        return {"log_l2": decay * y["w"][:, :1] * (first / 2 + second)}, {"w": in_y}


class WrongSlope(QuickRidge):
    def upper_gradients(self, x, y, batch):
        return {"log_l2": x["log_l2"] + 0 * y["w"] + 1}, {"w": _slope(y, batch)}


def _quadratic(y, batch):
    augmented = torch.cat([y["w"], -torch.ones(1)])
    return augmented @ batch[0][0] @ augmented / 2


def _slope(y, batch):
    return y["w"] @ batch[0][:, 0, :4, :4] - batch[0][:, :1, 4, :4]
