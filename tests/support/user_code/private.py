"""Problems for private runs."""

import os

import torch
from torch import nn
from torch.ao.quantization import MinMaxObserver
from torch.nn.functional import binary_cross_entropy_with_logits

from dsbo import Data, Problem, Variable

CANARIES = 800


class Logistic(Problem):
    """Its start reads the rows, its loss mixes a batch's, and x enters that loss."""

    def __init__(self, branches=False):
        self.branches = branches

    def init(self, data):
        x = {"log_l2": torch.full((), -4.0), "gain": Variable(torch.zeros(1), local=True)}
        return x, {"w": data.train[0].mean(0) / 100, "b": torch.zeros(1)}

    def predict(self, x, y, features):
        if self.branches and features.sum().item() > 1e30:
            return features[:, :1]
        return (features @ y["w"] + y["b"] + 0 * features.mean())[:, None]

    def upper(self, x, y, batch):
        return binary_cross_entropy_with_logits(
            self.predict(x, y, batch[0])[:, 0], batch[1].float()
        )

    def lower(self, x, y, batch):
        return (1 + x["gain"].tanh() / 2) * self.upper(x, y, batch) + self.penalty(x, y)

    def penalty(self, x, y):
        return x["log_l2"].exp() * y["w"].square().sum() / 2


class Weighted(Logistic):
    def class_weights_in(self, level):
        return 0.5, 10.0

    def upper(self, x, y, batch):
        weights = torch.tensor(self.class_weights_in("upper"))[batch[1]]
        scores = self.predict(x, y, batch[0])[:, 0]
        return binary_cross_entropy_with_logits(scores, batch[1].float(), weights)


class Unpenalised(Logistic):
    def penalty(self, x, y):
        return torch.zeros(())


class Squeezing(Logistic):
    def upper(self, x, y, batch):
        scores = self.predict(x, y, batch[0]).squeeze()
        return binary_cross_entropy_with_logits(scores, batch[1].float())


def planted():
    return torch.rand(CANARIES, generator=torch.Generator().manual_seed(1)) < 0.5


class Canaries(Problem):
    """Each training row of the first agent is blank, or pulls hard on an entry of its own."""

    def load(self, agent):
        rows = torch.diag(1000.0 * planted() * (agent.index == 0))
        return Data((rows, torch.zeros(CANARIES)), (0 * rows[:50], torch.zeros(50)))

    def init(self, data):
        return {"unused": torch.zeros(1)}, {"w": torch.zeros(CANARIES)}

    def upper(self, x, y, batch):
        return -(batch[0] @ y["w"]).mean()

    lower = upper


class Uncovered(Logistic):
    def __init__(self, how):
        self.how = how

    def load(self, agent):
        def split():
            features, labels = torch.randn(20, 3), torch.arange(20) % 2
            rows = (features.to_sparse() if self.how == "sparse" else features), labels
            return list(zip(*rows, strict=True)) if self.how == "lazy" else rows

        return Data(split(), split())

    def init(self, data):
        x = {"weight": Variable(torch.zeros(()), per_row=self.how == "per_row")}
        return x, nn.Sequential(
            nn.BatchNorm1d(3) if self.how == "norm" else nn.Tanh(), nn.Linear(3, 1)
        )


class Augmenting(Uncovered):
    def augment_training_batch(self, batch, random):
        return batch


class Failing(Logistic):
    def load(self, agent):
        rows = torch.randn(20, 3), torch.arange(20) % 2
        return Data(rows, (-rows[0], rows[1])) if agent.index == 0 else {"Mrs Example": rows}


class Breaking(Logistic):
    """It raises once its penalty has been computed $BREAK_AFTER times."""

    calls = 0

    def penalty(self, x, y):
        Breaking.calls += "BREAK_AFTER" in os.environ
        if Breaking.calls > int(os.environ.get("BREAK_AFTER", "0")) > 0:
            raise MemoryError
        return super().penalty(x, y)


class Remembering(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how = how
        self.register_buffer("seen", torch.zeros(8))

    def forward(self, features):
        if self.how == "buffer":
            self.seen = (self.seen + features.detach().mean(0)) / 2
        else:
            self.last = features
        return features


class Storing(Logistic):
    def __init__(self, how):
        self.how = how

    def init(self, data):
        first = MinMaxObserver() if self.how == "observer" else Remembering(self.how)
        return {"gain": torch.zeros(())}, nn.Sequential(first, nn.Linear(8, 1))

    def predict(self, x, y, features):
        return y(features)

    def penalty(self, x, y):
        return torch.zeros(())
