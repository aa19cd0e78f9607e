"""Problems that exist to be measured."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dsbo import Data, Problem
from dsbo_node.problems.builtin.l2_tuning import L2Tuning


class Deep(Problem):
    """An MLP with two hidden layers of `width`, on random rows. x is its weight decay."""

    def __init__(self, width):
        self.width = width

    def network(self):
        sizes = pairwise([784, self.width, self.width, 10])
        return nn.Sequential(*[m for a, b in sizes for m in (nn.Linear(a, b), nn.ReLU())][:-1])

    @staticmethod
    def rows(count):
        return torch.randn(count, 784), torch.randint(10, (count,))

    def load(self, agent):
        return Data(train=self.rows(256), val=self.rows(128))

    def init(self, data):
        return {"log_decay": torch.full((1,), -8.0)}, self.network()

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + x["log_decay"].exp()[0] * y[-1].weight.square().sum()


class ByAutograd(L2Tuning):
    upper_gradients = Problem.upper_gradients


class Looped(ByAutograd):
    def upper(self, x, y, batch):
        batch[1][0].item()  # vmap refuses this, so the simulator loops over the agents
        return super().upper(x, y, batch)
