"""Problems for the marked tables, which misbehave at the site b."""

import os
import signal
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dsbo import Problem, RunError


class Linear(Problem):
    def init(self, data):
        return {"log_l2": torch.full((), -5.0)}, self.module(len(data.features))

    def module(self, features):
        return nn.Linear(features, 2)

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + self.penalty(x, y)

    def penalty(self, x, y):
        return x["log_l2"].exp() * sum(each.square().sum() for each in y.parameters())


class Quoting(Linear):
    """Prints a row of b, and raises an error with it, once the run has a checkpoint."""

    def __init__(self, error="ValueError"):
        self.error = error

    def lower(self, x, y, batch):
        if any(Path().glob("**/checkpoint-2.safetensors")):
            row = Path("b.csv").read_text().splitlines()[1]
            print(row, flush=True)
            raise {"ValueError": ValueError, "RunError": RunError}[self.error](row)
        return super().lower(x, y, batch)


class Signalling(Linear):
    """Sends its own process a signal, once for each file that asks for it, as `signal-SIGINT`."""

    def lower(self, x, y, batch):
        for request in sorted(Path().glob("signal-*"))[:1]:
            if request.read_text() in ("", str(os.getpid())):
                request.unlink()
                signal.raise_signal(signal.Signals[request.name.removeprefix("signal-")])
        return super().lower(x, y, batch)


class Odd(Linear):
    """It cannot run under vmap, its lower loss is not convex, and its metric is never a number."""

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) - (1 + 0 * batch[0].sum().item()) * self.penalty(x, y)

    def metrics(self, x, y, batch):
        return {"nothing": torch.tensor(float("nan"))}


class Normalised(Linear):
    def module(self, features):
        return nn.Sequential(nn.Linear(features, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


class FailingWhenFrozen(Quoting):
    def lower(self, x, y, batch):
        frozen = Path("out/baselines/frozen")
        is_baseline = frozen.exists() and not (frozen / "summary.json").exists()
        return (Quoting if is_baseline else Linear).lower(self, x, y, batch)
