"""A network with every awkward kind of parameter and layer."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dsbo import Data, Problem, Variable


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(8), nn.Dropout(dropout)
        self.frozen, self.unused = nn.Linear(8, 8).requires_grad_(False), nn.Linear(2, 2)
        self.first, self.second, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2)
        self.second.weight = self.first.weight

    def forward(self, features):
        hidden = self.first(self.frozen(self.norm(features))).tanh()
        return self.head(self.drop(self.second(hidden)))


class Decayed(Problem):
    def __init__(self, dropout=0.0):
        self.dropout = dropout

    def init(self, data):
        return {"log_decay": torch.full((), -5.0)}, Net(self.dropout)

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + x["log_decay"].exp() * y.head.weight.square().sum()


class NoUpper(Decayed):
    """With f constant, y and z stay equal exactly if they see the same noise."""

    def upper(self, x, y, batch):
        return 0 * x["log_decay"]

    def lower(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])


class Clusters(Problem):
    """Four classes around four centres. If `skewed`, each agent trains on one class."""

    def __init__(self, skewed=False, linear=False, norm=False, personal=False, rows=400):
        self.rows = rows
        self.skewed, self.linear, self.norm, self.personal = skewed, linear, norm, personal

    def load(self, agent):
        labels = torch.arange(self.rows) % 4
        own = torch.full_like(labels, agent.index % 4) if self.skewed else labels
        return Data(
            *((torch.randn(self.rows, 8) + 1 + 3 * torch.eye(8)[y], y) for y in (own, labels))
        )

    def init(self, data):
        middle = [nn.BatchNorm1d(16)] if self.norm else []
        layers = [nn.Linear(8, 16), *middle, nn.ReLU(), nn.Linear(16, 4)]
        model = nn.Linear(8, 4) if self.linear else nn.Sequential(*layers)
        return {"log_decay": torch.full((), -8.0)}, Variable(model, local=self.personal)

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        sizes = sum(parameter.square().sum() for parameter in y.parameters())
        return self.upper(x, y, batch) + x["log_decay"].exp() * sizes


class Unscaled(Problem):
    """A regression whose targets lie near 20, far from where y starts."""

    def __init__(self, hidden=0):
        self.hidden = hidden

    def load(self, agent):
        return Data(*((features, 20 + features.sum(1)) for features in torch.randn(2, 400, 6)))

    def init(self, data):
        layers = nn.Linear(6, self.hidden or 1), nn.ReLU(), nn.Linear(self.hidden or 1, 1)
        linear = {"w": torch.zeros(6, 1), "b": torch.zeros(1, 1)}
        return {"unused": torch.zeros(1)}, nn.Sequential(*layers) if self.hidden else linear

    def predict(self, x, y, features):
        return y(features) if self.hidden else features @ y["w"] + y["b"]

    def upper(self, x, y, batch):
        return (self.predict(x, y, batch[0])[:, 0] - batch[1]).square().mean()

    lower = upper


class Adapted(Problem):
    """Two small layers on a frozen one, whose strongest feature already tells the classes apart."""

    def __init__(self, pretrained):
        self.pretrained = pretrained

    def load(self, agent):
        labels = torch.arange(200) % 2
        splits = torch.randn(2, 200, 32) + (2 * labels[:, None] - 1)
        return Data(*((features, labels) for features in splits))

    def init(self, data):
        base = nn.Linear(32, 32, bias=False).requires_grad_(False)
        nn.init.eye_(base.weight)
        model = nn.Sequential(base, nn.Linear(32, 8), nn.Linear(8, 2))
        return {"unused": torch.zeros(1)}, Variable(model, pretrained=self.pretrained)

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    lower = upper
