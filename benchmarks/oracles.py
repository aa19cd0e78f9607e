"""One oracle's time and peak memory on a CNN, in a process of its own."""

import re
import sys
import timeit
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dsbo import Agent, Data, Problem
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.engine.data_release.non_private import NonPrivateSetupRelease
from dsbo_node.engine.start.local_setup import build_local_setup
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.start.oracles import build_exact_oracle
from dsbo_node.planning.plan import Plan


class DecayedCnn(Problem):
    def init(self, data):
        blocks = [
            (nn.Conv2d(a, b, 3, padding=1), nn.Tanh(), nn.AvgPool2d(2))
            for a, b in ((1, 32), (32, 64))
        ]
        network = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(64 * 7 * 7, 10))
        return {"log_decay": torch.zeros(6)}, network

    def upper(self, x, y, batch):
        return cross_entropy(y(batch[0]), batch[1])

    def lower(self, x, y, batch):
        sizes = torch.stack([parameter.square().sum() for parameter in y.parameters()])
        return self.upper(x, y, batch) + x["log_decay"].exp() @ sizes


def peak_kib() -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    algorithm = {"name": "dsgda-fast", "batch_size": 256}
    run = Plan.read(
        {"topology": {"nodes": 1}, "problem": {"name": DecayedCnn}, "algorithm": algorithm}
    ).run
    with process_settings(run):
        rows = torch.randn(512, 1, 28, 28), torch.randint(10, (512,))
        setup = build_local_setup(
            run=run,
            problem=DecayedCnn(),
            agents=[Agent(0, 1, "")],
            data=[Data(rows, rows, rows)],
            release=NonPrivateSetupRelease(),
            min_rows=NO_MINIMUM,
            warn=print,
        )
        oracle = build_exact_oracle(setup, priors=None)
        x, y, before = setup.start.x, setup.start.y, peak_kib()
        call = {
            "gradient": lambda: oracle.lower_gradient(x, y, oracle.draw()),
            "first-order": lambda: oracle.penalty_gradients(
                x, torch.stack([y, y], 1), 10, oracle.draw()
            ),
            "second-order": lambda: oracle.implicit_terms(x, y, y, oracle.draw()),
        }[sys.argv[1]]
        print(min(timeit.repeat(call, number=1, repeat=6)), peak_kib() - before)
