"""Loads the rows of the agents that this process holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.config.data import ImageData, SyntheticData, TableData
from dsbo_node.config.run import Run
from dsbo_node.data.hashing import Purpose, hashed, uniform
from dsbo_node.data.images import load_images
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.rows import Agent, Data, Merge, Rows, SourcedData, origin_of
from dsbo_node.data.synthetic import load_synthetic
from dsbo_node.errors import SettingError
from dsbo_node.problems.attributes import OwnAttributes
from dsbo_node.problems.problem import Problem, defines
from dsbo_node.problems.user_code import user_code


class Loader:
    """Reads files once. What needs the other sites waits for `agree`."""

    def __init__(self, run: Run, problem: Problem, agents: Sequence[Agent]) -> None:
        self._run, self._agents = run, agents
        self._loaded: list[Data] = []
        self._tables = None
        match run.data:
            case TableData():
                from dsbo_node.data.tables.source import TableSource  # imports Arrow

                self._tables = TableSource(run.data, run.topology, agents, run.seed)
            case SyntheticData():
                self._loaded = load_synthetic(run.data, agents, run.seed)
            case ImageData():
                self._loaded = load_images(run.data, agents, run.seed)
            case _:
                attributes = OwnAttributes(problem)
                for agent in agents:
                    self._loaded.append(_ask(problem, agent, run.seed))
                    attributes.require_unchanged("load")

    def agree(self, merge: Merge, inherited_schema: dict[str, Any] | None) -> None:
        """After every recovery too, since a restarted site needs the others' part."""
        if self._tables:
            self._agreed = self._tables.agree(merge, inherited_schema)

    def describe_alone(self) -> str:
        """What was read, without the other sites."""
        counts = (
            self._tables.counts()
            if self._tables
            else [(len(d.train[0]), len(d.val[0])) for d in self._loaded]
        )
        return "; ".join(f"{train:,} training and {val:,} validation rows" for train, val in counts)

    def take(self) -> list[Data]:
        """Once: the rows are handed over, not kept."""
        loaded = self._tables.encode(*self._agreed) if self._tables else self._loaded
        self._loaded = []
        return [
            _placed(_with_label_noise(data, agent, self._run), self._run.device)
            for agent, data in zip(self._agents, loaded, strict=True)
        ]


def _with_label_noise(data: Data, agent: Agent, run: Run) -> Data:
    """Redraws a share of the training labels from all classes, so some land where they were."""
    if not (run.data and run.data.label_noise and data.classes):
        return data
    features, labels = data.train
    chance, draw = (
        uniform(hashed(run.seed, Purpose.LABEL_NOISE, use, agent.index, np.arange(len(labels))))
        for use in range(2)
    )
    redrawn = torch.from_numpy(draw * len(data.classes)).long()
    noisy = torch.where(torch.from_numpy(chance < run.data.label_noise), redrawn, labels)
    origin = replace(origin_of(data), true_labels=labels, trusted=True)
    return SourcedData((features, noisy), data.val, data.test, data.classes, data.features, origin)


def _ask(problem: Problem, agent: Agent, seed: int) -> Data:
    if not defines(problem, "load"):
        raise SettingError("data", "missing; add one such as {name: synthetic}")
    torch.default_generator.manual_seed(int(hashed(seed, Purpose.LOAD, agent.index)[0]))
    with user_code():
        data = problem.load(agent)
    if not isinstance(data, Data):
        raise SettingError("problem", f"`load` returned {type(data).__name__}; return dsbo.Data")
    for split in SPLITS:
        rows = getattr(data, split)
        if rows is None and split == "test":
            continue
        tensors = isinstance(rows, tuple | list) and all(
            isinstance(tensor, Tensor) and tensor.dim() for tensor in rows
        )
        counts = {len(tensor) for tensor in rows} if tensors else set()
        if len(counts) != 1 or (0 in counts and split == "train"):
            raise SettingError(
                "problem",
                f"`load` gave {agent.name} a bad `{split}`; "
                "give a tuple of torch tensors, not arrays, with equally many rows; "
                "`train` needs at least one",
            )
    return data


def _placed(data: Data, device: str) -> Data:
    dtype = torch.get_default_dtype()

    def place(rows: Rows) -> Rows:
        return tuple(t.detach().to(device, dtype if t.is_floating_point() else None) for t in rows)

    test = data.test or tuple(tensor[:0] for tensor in data.val)
    return replace(data, train=place(data.train), val=place(data.val), test=place(test))
