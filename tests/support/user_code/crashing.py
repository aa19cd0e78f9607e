"""A problem whose site c dies soon after every start, as under the OOM killer."""

import os
import signal

import torch

from dsbo import Data, Problem

SITE = {"name": "", "calls": 0}


class Crashing(Problem):
    def load(self, agent):
        SITE["name"] = agent.name
        inputs = torch.randn(200, 4)
        targets = inputs.sum(1) + torch.randn(200)
        return Data(train=(inputs[:100], targets[:100]), val=(inputs[100:], targets[100:]))

    def init(self, data):
        return {"log_l2": torch.zeros(4)}, {"w": torch.zeros(4)}

    def upper(self, x, y, batch):
        SITE["calls"] += 1
        if SITE["name"] == "c" and SITE["calls"] > 3:
            os.kill(os.getpid(), signal.SIGKILL)
        inputs, targets = batch
        return (inputs @ y["w"] - targets).square().mean()

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + (x["log_l2"].exp() * y["w"].square()).sum()
