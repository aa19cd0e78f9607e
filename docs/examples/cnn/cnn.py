"""Tune one weight decay for each layer of a small CNN."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dsbo import Problem


def network():
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 8, 5, stride=2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * 12 * 12, 10),
    )


class DecayedCnn(Problem):
    def init(self, data):
        return {"log_decay": torch.full((2,), -7.0)}, network()

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        sizes = torch.stack([y[1].weight.square().sum(), y[6].weight.square().sum()])
        return self.upper(x, y, batch) + x["log_decay"].exp() @ sizes
