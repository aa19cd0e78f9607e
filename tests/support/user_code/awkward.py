"""Problems that are slow, large or wrong on purpose."""

import time
from pathlib import Path

import torch

from dsbo import Data, Problem, Variable


class Mean(Problem):
    """y* is the mean of the agents' numbers, shrunk by x."""

    def __init__(self, size=3, fault="", at=0, pause=0.0):
        self.size, self.fault, self.at, self.pause = size, fault, at, pause
        self.steps, self.agents = 0, []

    @property
    def faulty(self):
        return self.agents[-1] == self.at

    def load(self, agent):
        self.agents.append(agent.index)
        if self.faulty and self.fault == "load":
            raise KeyError("patient Ada")
        rows = (torch.full((10, 1), 1.0 + agent.index),)
        return Data(train=rows, val=rows if self.fault != "rows" else (rows[0], rows[0][:2]))

    def init(self, data):
        size = self.size + (self.faulty and self.fault == "shape")
        return {"log_l2": torch.zeros(1)}, {"w": torch.zeros(size)}

    def upper(self, x, y, batch):
        losses = (y["w"] - batch[0].mean()).square()
        self.steps += torch.is_grad_enabled()
        if self.faulty and self.steps == 7 and torch.is_grad_enabled():
            time.sleep(self.pause)  # This is the slow or stuck step.
            if self.fault == "step":
                return 1 / 0
        return losses if self.fault == "vector" else losses.mean()

    def lower(self, x, y, batch):
        return ((y["w"] - batch[0].mean()).square() + x["log_l2"].exp() * y["w"].square()).mean()


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(value)
        return value * value

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, slope):
        return 2 * ctx.saved_tensors[0] * slope


class FirstOrderOnly(Mean):
    """torch cannot differentiate this lower loss twice."""

    def lower(self, x, y, batch):
        fit = _Square.apply(y["w"] - batch[0].mean())
        return (fit + x["log_l2"].exp() * y["w"].square()).mean()


class Stiffening(Mean):
    """Validation wants y at zero, so x climbs, and says nothing of what that does to curvature."""

    def init(self, data):
        return {"log_l2": torch.zeros(1)}, {"w": torch.full((3,), 2.0)}

    def upper(self, x, y, batch):
        return y["w"].square().mean()


class Deep(Problem):
    """Unscaled targets under stacked layers, whose curvature grows with their weights."""

    def __init__(self, mistake=""):
        self.mistake = mistake

    def load(self, agent):
        features = torch.randn(200, 4)
        targets = 10 * (features.sum(1) + torch.randn(200))
        if self.mistake == "attribute":
            self.shift = features.mean(0)
        if self.mistake.endswith("labels"):
            targets = (
                (targets > 0).float() if self.mistake == "float labels" else targets.sign().long()
            )
        classes = ("no", "yes") if self.mistake.endswith("labels") else None
        return Data(
            (features[:100], targets[:100]), (features[100:], targets[100:]), classes=classes
        )

    def init(self, data):
        bounds = (0, None) if self.mistake == "bounds" else None
        network = torch.nn.Sequential(
            torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)
        )
        return {"log_l2": Variable(torch.zeros(1), bounds=bounds)}, network

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return (y(batch[0])[:, 0] - batch[1]).square().mean()

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + 1e-3 * x["log_l2"].exp()[0] * y[2].weight.square().sum()


class Slow(Mean):
    """Every gradient takes `pause` seconds, during which the file `working` keeps growing."""

    def upper(self, x, y, batch):
        end = time.monotonic() + (self.pause if torch.is_grad_enabled() else 0)
        while (left := end - time.monotonic()) > 0:
            with Path("working").open("a") as file:
                file.write(".")
            time.sleep(min(left, 0.05))  # This is the slow step.
        return (y["w"] - batch[0].mean()).square().mean()


class UndefinedMetric(Mean):
    def metrics(self, x, y, batch):
        size = y["w"].abs().sum()
        return {"ratio": size / size, "size": size}  # 0 / 0 at the start


class OneModuleTwice(Mean):
    def init(self, data):
        module = torch.nn.Linear(2, 2)
        return {"net": module}, torch.nn.Sequential(module, torch.nn.Linear(2, 1))
