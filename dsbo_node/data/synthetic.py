"""The binary task of the paper's section 5.1."""

from collections.abc import Sequence

import numpy as np
import torch

from dsbo_node.config.data import SyntheticData
from dsbo_node.data.hashing import Purpose
from dsbo_node.data.partition import SPLITS, Split, partition
from dsbo_node.data.rows import Agent, Data, Rows
from dsbo_node.limits import require_synthetic_fits

# The paper's agent i of 8 has standard deviation i. Larger fleets repeat those eight.
SPREADS = 8


def load_synthetic(settings: SyntheticData, agents: Sequence[Agent], seed: int) -> list[Data]:
    drawn_here = len(agents) if settings.partition == "iid" else agents[0].count
    require_synthetic_fits(settings.rows, settings.features, drawn_here)
    truth = np.random.default_rng([seed, Purpose.SYNTHETIC]).standard_normal(settings.features)

    def draw(agent: int, split: Split) -> Rows:
        random = np.random.default_rng([seed, Purpose.SYNTHETIC, agent, 1 + SPLITS.index(split)])
        features = random.normal(0, 1 + agent % SPREADS, (settings.rows, settings.features))
        margins = (features * truth).sum(axis=1) + random.normal(0, settings.noise, settings.rows)
        scaled = torch.from_numpy(features * settings.scale).to(torch.get_default_dtype())
        return scaled, torch.from_numpy(margins > 0).long()

    def shards(split: Split) -> list[Rows]:
        if settings.partition == "iid":
            return [draw(agent.index, split) for agent in agents]
        count = agents[0].count
        drawn = [draw(agent, split) for agent in range(count)]
        features, labels = (torch.cat(column) for column in zip(*drawn, strict=True))
        rows = partition(labels.numpy(), split, settings, count, seed)
        return [(features[rows[agent.index]], labels[rows[agent.index]]) for agent in agents]

    return [
        Data(train, val, test, classes=("-1", "+1"))
        for train, val, test in zip(*map(shards, SPLITS), strict=True)
    ]
