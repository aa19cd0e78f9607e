"""Loads the rows of the agents that this process holds."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dsbo_node.config.data import ImageData, SyntheticData
from dsbo_node.config.run import Run
from dsbo_node.data.hashing import Stream, hashed
from dsbo_node.data.images import load_images
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.rows import Agent, Data, Rows
from dsbo_node.data.synthetic import load_synthetic
from dsbo_node.errors import SettingError
from dsbo_node.problems.problem import Problem, defines
from dsbo_node.problems.user_code import user_code


def load(run: Run, problem: Problem, agents: Sequence[Agent]) -> list[Data]:
    match run.data:
        case SyntheticData():
            loaded = load_synthetic(run.data, agents, run.seed)
        case ImageData():
            loaded = load_images(run.data, agents, run.seed)
        case _:
            loaded = [_ask(problem, agent, run.seed) for agent in agents]
    return [_placed(data, run.device) for data in loaded]


def _ask(problem: Problem, agent: Agent, seed: int) -> Data:
    if not defines(problem, "load"):
        raise SettingError("data", "missing; add one such as {name: synthetic}")
    torch.default_generator.manual_seed(int(hashed(seed, Stream.LOAD, agent.index)[0]))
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
        if len(counts) != 1 or (0 in counts and split != "test"):
            raise SettingError(
                "problem",
                f"`load` gave {agent.name} a bad `{split}`; "
                "give a tuple of tensors with the same number of rows, at least one",
            )
    return data


def _placed(data: Data, device: str) -> Data:
    dtype = torch.get_default_dtype()

    def place(rows: Rows) -> Rows:
        return tuple(t.detach().to(device, dtype if t.is_floating_point() else None) for t in rows)

    test = data.test or tuple(tensor[:0] for tensor in data.val)
    return replace(data, train=place(data.train), val=place(data.val), test=place(test))
