"""This module generates the binary task of the paper's section 5.1."""

from collections.abc import Sequence

import numpy as np
import torch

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
    generated_agents = len(agents) if settings.partition == "iid" else agent_count
    require_synthetic_fits(settings.rows, settings.features, generated_agents)
    true_weight = np.random.default_rng([seed, RandomStreamId.SYNTHETIC]).standard_normal(
        settings.features
    )

    def generate_rows(agent: int, split: Split) -> Rows:
        random = np.random.default_rng(
            [seed, RandomStreamId.SYNTHETIC, agent, 1 + SPLITS.index(split)]
        )
        deviation = 1 + agent % LARGEST_DEVIATION
        features = random.normal(0, deviation, (settings.rows, settings.features))
        noise = random.normal(0, settings.noise, settings.rows)
        margins = (features * true_weight).sum(axis=1) + noise
        scaled = torch.from_numpy(features * settings.scale).to(torch.get_default_dtype())
        return scaled, torch.from_numpy(margins > 0).long()

    def generate_split(split: Split) -> list[Rows]:
        if settings.partition == "iid":
            return [generate_rows(agent.index, split) for agent in agents]
        generated = [generate_rows(agent, split) for agent in range(agent_count)]
        features = torch.cat([rows[0] for rows in generated])
        labels = torch.cat([rows[1] for rows in generated])
        shares = partition(labels.numpy(), split, settings, agent_count, seed)
        return [(features[shares[agent.index]], labels[shares[agent.index]]) for agent in agents]

    splits = [generate_split(split) for split in SPLITS]
    return [
        Data(train, val, test, classes=("-1", "+1"))
        for train, val, test in zip(*splits, strict=True)
    ]
