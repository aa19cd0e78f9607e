"""One problem whose rows come as tuples, dicts or Datasets, and may be augmented."""

import random

import numpy as np
import torch
from torch.nn import functional

import dsbo


class Counted(torch.utils.data.Dataset):
    loads = 0

    def __init__(self, x, y, noisy):
        self.x, self.y, self.noisy = x, y, noisy

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        Counted.loads += 1
        noise = torch.randn(4) + np.random.normal() + random.random() if self.noisy else 0
        return {"label": self.y[row], "input": self.x[row] + noise / 10}


class Rows(dsbo.Problem):
    def __init__(self, form="tuple", rows=60, noisy=False):
        self.form, self.rows, self.noisy = form, rows, noisy

    def load(self, agent):
        def split(count):
            x = torch.randn(count, 4)
            y = (x[:, 0] > 0).long()
            forms = {"tuple": (x, y), "dict": {"label": y, "input": x}}
            return forms.get(self.form) or Counted(x, y, self.noisy)

        ids = [f"{agent.name}/{row}" for row in range(self.rows)]
        return dsbo.Data(split(self.rows), split(20 * (agent.index != 1)), split(30), ids=ids)

    def init(self, data):
        first = {"tuple": lambda: data.train[0][0], "dict": lambda: data.train["input"][0]}
        width = len(first.get(self.form, lambda: data.train[0]["input"])())
        return {"log_l2": torch.tensor(-3.0)}, torch.nn.Linear(width, 2)

    def predict(self, x, y, features):
        return y(features)

    def suspicion(self, x, y, batch):
        features, labels = batch if self.form == "tuple" else (batch["input"], batch["label"])
        return functional.cross_entropy(y(features), labels, reduction="none")

    def upper(self, x, y, batch):
        return self.suspicion(x, y, batch).mean()

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + x["log_l2"].exp() * y.weight.square().sum()


class Jittered(Rows):
    def augment_training_batch(self, batch, random):
        batch["input"] += torch.randn(batch["input"].shape, generator=random) + torch.rand(())
        return batch


class Augmented(Jittered):
    views = []  # noqa: RUF012 (what `lower` has seen while training)

    def lower(self, x, y, batch):
        if y.training:
            self.views.append(batch["input"].sum().item())
        return super().lower(x, y, batch)
