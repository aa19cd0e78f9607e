"""A problem that is all size."""

import torch

from dsbo import Data, Problem


class Wide(Problem):
    def load(self, agent):
        rows = (torch.randn(8, 1) + agent.index,)
        return Data(train=rows, val=rows)

    def init(self, data):
        return {"log_l2": torch.zeros(1)}, {"w": torch.zeros(25_000_000)}

    def upper(self, x, y, batch):
        return (y["w"] - batch[0].mean()).square().mean()

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + x["log_l2"].exp()[0] * y["w"].square().mean()
