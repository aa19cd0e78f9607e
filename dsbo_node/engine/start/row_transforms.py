"""These functions change an agent's rows once they are tensors, whatever their source was."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.data.agent_data import Agent, DataWithInfo, make_empty_split, move_rows_to_device
from dsbo_node.data.counter_rng import RandomStreamId, hash_counters, to_uniform
from dsbo_node.data.partition import SPLITS
from dsbo_node.planning.plan import Plan


def apply_transforms(
    encoded: Sequence[DataWithInfo], agents: Sequence[Agent], plan: Plan
) -> list[DataWithInfo]:
    """Add the label noise that the run file asks for, and the sources that the problem needs."""
    run = plan.run
    transformed = []
    for agent, data in zip(agents, encoded, strict=True):
        if run.data and run.data.label_noise and data.classes:
            data = _add_label_noise(data, agent, run.data.label_noise, run.seed)
        if run.problem.supports(RunCapability.SOURCES) and not data.info.sources:
            data = _mark_site_as_source(data, agent, plan.all_nodes_ever)
        transformed.append(data)
    return transformed


def move_to_device(data: DataWithInfo, device: str) -> DataWithInfo:
    """Return the rows on the device. An agent without test rows gets an empty test split."""
    val = move_rows_to_device(data.val, device)
    return replace(
        data,
        train=move_rows_to_device(data.train, device),
        val=val,
        test=move_rows_to_device(data.test or make_empty_split(val), device),
        holdout=move_rows_to_device(data.holdout, device) if data.holdout else data.holdout,
    )


def _add_label_noise(data: DataWithInfo, agent: Agent, share: float, seed: int) -> DataWithInfo:
    """Redraw a share of the training labels from all classes, so that some land where they were."""
    assert data.classes
    *inputs, labels = data.train
    positions = np.arange(len(labels))
    chance = to_uniform(hash_counters(seed, RandomStreamId.LABEL_NOISE, 0, agent.index, positions))
    choice = to_uniform(hash_counters(seed, RandomStreamId.LABEL_NOISE, 1, agent.index, positions))
    redrawn = torch.from_numpy(choice * len(data.classes)).long()
    noisy = torch.where(torch.from_numpy(chance < share), redrawn, labels)
    info = replace(data.info, true_labels=labels, trusted=True)
    return replace(data, train=(*inputs, noisy), info=info)


def _mark_site_as_source(data: DataWithInfo, agent: Agent, sites: tuple[str, ...]) -> DataWithInfo:
    """Give every row its site's number as its source, where no column names the sources."""
    marked: dict[str, Any] = {}
    for split in (*SPLITS, "holdout"):
        if rows := getattr(data, split):
            marked[split] = (rows[0], torch.full((len(rows[0]),), agent.index), rows[-1])
    return replace(data, info=replace(data.info, sources=sites), **marked)
