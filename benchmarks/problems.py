"""Problems that exist to be measured."""

import torch

from dsbo import Data, Problem
from dsbo_node.problems.l2_tuning import L2Tuning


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


class ByAutograd(L2Tuning):
    upper_gradients = Problem.upper_gradients


class Looped(ByAutograd):
    def upper(self, x, y, batch):
        batch[1][0].item()  # vmap refuses this, so the simulator loops over the agents
        return super().upper(x, y, batch)
