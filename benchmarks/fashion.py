"""Networks as y, on Fashion-MNIST averaged down to 14 × 14. x is a weight decay for each layer."""

from functools import cache

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, cross_entropy

from dsbo import Agent, Data, Problem
from dsbo_node.config.data import BenchmarkImageData
from dsbo_node.data.mnist import load_mnist

SITES = 4


def network(kind):
    if kind == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(196, 128), nn.ReLU(), nn.Linear(128, 10))
    blocks = [
        (nn.Conv2d(a, b, 3, stride, padding=1), nn.BatchNorm2d(b), nn.ReLU())
        for a, b, stride in ((1, 16, 2), (16, 32, 2))
    ]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 4 * 4, 10))


@cache
def sites(split, seed):
    """`split` is a partition, or "one validates": dirichlet, with all validation rows at one."""
    partition = "dirichlet" if split == "one validates" else split
    settings = BenchmarkImageData(name="fashion-mnist", partition=partition)
    loaded = load_mnist(settings, [Agent(index, SITES, "") for index in range(SITES)], seed)
    train, val, test = (
        [(avg_pool2d(pixels.view(-1, 1, 28, 28), 2), labels) for pixels, labels in rows]
        for rows in zip(*((each.train, each.val, each.test) for each in loaded), strict=True)
    )
    if split == "one validates":
        everything = pooled(val)
        val = [everything, *[tuple(part[:0] for part in everything)] * (SITES - 1)]
    return [Data(*rows) for rows in zip(train, val, test, strict=True)]


def pooled(rows):
    return tuple(map(torch.cat, zip(*rows, strict=True)))


class Decayed(Problem):
    def __init__(self, kind, split, seed):
        self.kind, self.split, self.seed = kind, split, seed

    def load(self, agent):
        return sites(self.split, self.seed)[agent.index]

    def init(self, data):
        model = network(self.kind)
        return {"log_decay": torch.full((len(weights(model)),), -10.0)}, model

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        sizes = torch.stack([weight.square().sum() for weight in weights(y)])
        return self.upper(x, y, batch) + x["log_decay"].exp() @ sizes


def weights(model):
    return [layer.weight for layer in model if isinstance(layer, nn.Linear | nn.Conv2d)]


def pooled_adam(kind, seed, rate, steps, batch_size):
    """Accuracy on the validation rows and on the test rows, under a cosine schedule."""
    data = sites("iid", seed)
    train, val, test = (pooled([getattr(d, s) for d in data]) for s in ("train", "val", "test"))
    torch.manual_seed(seed)
    model = network(kind)
    adam = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    for rows in torch.randint(len(train[0]), (steps, batch_size)):
        adam.zero_grad()
        cross_entropy(model(train[0][rows]), train[1][rows]).backward()
        adam.step()
        schedule.step()
    with torch.no_grad():
        return [float((model.eval()(a).argmax(1) == b).float().mean()) for a, b in (val, test)]
