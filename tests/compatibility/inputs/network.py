"""A user's own problem, whose model is a module with buffers."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dsbo import Problem


class Decayed(Problem):
    def __init__(self, width):
        self.width = width

    def init(self, data):
        features = data.train[0].shape[1]
        layers = [nn.Linear(features, self.width), nn.BatchNorm1d(self.width), nn.Tanh()]
        network = nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(self.width, 2))
        return {"log_decay": torch.full((), -5.0)}, network

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + x["log_decay"].exp() * y[-1].weight.square().sum()
