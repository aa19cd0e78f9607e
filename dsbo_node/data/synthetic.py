"""This module generates the binary task of the paper's section 5.1."""

from collections.abc import Sequence

import numpy as np
import torch

from dsbo_node.common.progress import track
from dsbo_node.common.size_limits import require_synthetic_fits
from dsbo_node.config.data import SyntheticData
from dsbo_node.data.agent_data import Agent, Data, Rows
from dsbo_node.data.counter_rng import RandomStreamId
from dsbo_node.data.partition import SPLITS, Split, partition

# In the paper, the features of agent i of 8 have standard deviation i. Larger fleets repeat those.
LARGEST_DEVIATION = 8


def load_synthetic(settings: SyntheticData, agents: Sequence[Agent], seed: int) -> list[Data]:
    """Return each agent's rows, whose labels come from one linear model with noise."""
    agent_count = agents[0].count
    # Under any other partition, every process generates all agents' rows and then divides them.
    generated_agents: Sequence[int] = range(agent_count)
    if settings.partition == "iid":
        generated_agents = [agent.index for agent in agents]
    require_synthetic_fits(settings.rows, settings.features, len(generated_agents))
    true_weight = np.random.default_rng([seed, RandomStreamId.SYNTHETIC]).standard_normal(
        settings.features
    )

    def generate_rows(agent: int, split: Split) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(
            [seed, RandomStreamId.SYNTHETIC, agent, 1 + SPLITS.index(split)]
        )
        deviation = 1 + agent % LARGEST_DEVIATION
        features = random.normal(0, deviation, (settings.rows, settings.features))
        noise = random.normal(0, settings.noise, settings.rows)
        margins = (features * true_weight).sum(axis=1) + noise
        return features * settings.scale, margins > 0

    def generate_split(split: Split) -> list[Rows]:
        # The agents' rows are slices of one tensor, so a large fleet's need never be copied.
        features = torch.empty(len(generated_agents) * settings.rows, settings.features)
        labels = torch.empty(len(features), dtype=torch.int64)
        by_agent = list(
            zip(features.split(settings.rows), labels.split(settings.rows), strict=True)
        )
        for agent, own in zip(track(generated_agents, "generating rows"), by_agent, strict=True):
            for tensor, values in zip(own, generate_rows(agent, split), strict=True):
                tensor.copy_(torch.from_numpy(values))
        if settings.partition == "iid":
            return list(by_agent)
        shares = partition(labels.numpy(), split, settings, agent_count, seed)
        return [(features[shares[agent.index]], labels[shares[agent.index]]) for agent in agents]

    splits = [generate_split(split) for split in SPLITS]
    return [
        Data(train, val, test, classes=("-1", "+1"))
        for train, val, test in zip(*splits, strict=True)
    ]
