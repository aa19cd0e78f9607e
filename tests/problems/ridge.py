"""Five agents' ridge regressions, whose exact bilevel solution is in ridge.json."""

import json
from pathlib import Path

import torch

from dsbo import Data, Problem

FIXTURE = json.loads(Path(__file__).with_name("ridge.json").read_text())


class Ridge(Problem):
    def load(self, agent):
        own = FIXTURE["agents"][agent.index % 5]
        return Data(**{split: tuple(map(torch.tensor, own[split])) for split in ("train", "val")})

    def init(self, data):
        return {"log_l2": torch.zeros(4)}, {"w": torch.zeros(4)}

    def upper(self, x, y, batch):
        return _error(y, batch) + 0.005 * x["log_l2"].square().sum()

    def lower(self, x, y, batch):
        return _error(y, batch) + (x["log_l2"].exp() * y["w"].square()).sum() / 2


def _error(y, batch):
    features, targets = batch
    return (features @ y["w"] - targets).square().mean() / 2
