"""Problems that are slow, large or wrong on purpose."""

import time

import torch

from dsbo import Data, Problem


class Mean(Problem):
    """y* is the mean of the agents' numbers, shrunk by x."""

    def __init__(self, size=3, fault="", at=0, pause=0.0):
        self.size, self.fault, self.at, self.pause = size, fault, at, pause
        self.steps = 0

    def load(self, agent):
        self.faulty = agent.index == self.at
        if self.faulty and self.fault == "load":
            raise KeyError("patient Ada")
        rows = (torch.full((4, 1), 1.0 + agent.index),)
        return Data(train=rows, val=rows if self.fault != "rows" else (rows[0], rows[0][:2]))

    def init(self, data):
        size = self.size + (self.faulty and self.fault == "shape")
        return {"log_l2": torch.zeros(1)}, {"w": torch.zeros(size)}

    def upper(self, x, y, batch):
        losses = (y["w"] - batch[0].mean()).square()
        self.steps += torch.is_grad_enabled()
        if self.faulty and self.steps == 7 and torch.is_grad_enabled():
            time.sleep(self.pause)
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
