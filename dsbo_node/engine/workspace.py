"""The problem, its rows and its starting point, set up for the agents that this process holds."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.config.run import Run
from dsbo_node.data.hashing import Stream
from dsbo_node.data.rows import Agent, Data, Merge, Origin, SourcedData, origin_of
from dsbo_node.data.shards import Shards
from dsbo_node.engine.batch_norm import BatchNorms
from dsbo_node.engine.checkpoints import crc32
from dsbo_node.errors import SettingError, some
from dsbo_node.problems.attributes import OwnAttributes
from dsbo_node.problems.calls import Caller
from dsbo_node.problems.oracle import Oracle
from dsbo_node.problems.problem import Problem, Variables, defines
from dsbo_node.problems.space import Space
from dsbo_node.problems.user_code import user_code


@contextmanager
def torch_settings(run: Run) -> Iterator[None]:
    """What makes a run repeatable. It is undone afterwards, for runs inside a user's process."""
    dtype, threads = torch.get_default_dtype(), torch.get_num_threads()
    if run.device != "cpu":
        if (torch.device(run.device).index or 0) >= torch.cuda.device_count():
            raise SettingError("device", f"torch sees no {run.device}; use cpu, or a CUDA build")
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    torch.set_default_dtype(getattr(torch, run.dtype))
    torch.set_num_threads(run.threads)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(threads)


class Workspace:
    def __init__(
        self,
        run: Run,
        problem: Problem,
        agents: Sequence[Agent],
        data: Sequence[Data],
        warn: Callable[[str], None],
    ) -> None:
        self.run, self.problem, self.agents = run, problem, agents
        self.method = find_algorithm(run.algorithm)
        self.origins = [origin_of(each) for each in data]
        self.description = _describe(data[0])
        doubtful = [
            a.name for a, origin in zip(agents, self.origins, strict=True) if not origin.trusted
        ]
        if defines(problem, "suspicion") and doubtful:
            warn(
                f"no trusted rows at {some(doubtful)}, so validation there uses labels that may be "
                "wrong too; give a `val` file, or name a column as data.trusted"
            )
        numbers = [agent.index for agent in agents]
        xs, ys, attributes = [], [], OwnAttributes(problem)
        for rows in data:
            x, y = self._init(rows)
            attributes.require_unchanged("init")
            if rows is data[0]:
                most_rows = max(len(each.train[0]) for each in data)
                self.x, self.y = Space("x", x, most_rows, run.device), Space("y", y, 0, run.device)
            xs.append(self.x.start(x))
            ys.append(self.y.start(y))
        self.start = torch.stack(xs), torch.stack(ys)
        self.train = Shards([each.train for each in data], numbers, run.seed, Stream.TRAIN)
        self.val = Shards([each.val for each in data], numbers, run.seed, Stream.VAL)
        self.test = Shards([each.test or () for each in data], numbers, run.seed, Stream.VAL)
        self.batch_norms = BatchNorms(self.x, self.y)
        self.weights, self._heaviest = np.ones(len(agents)), 1.0
        self.caller = Caller(self.x, self.y, numbers, run.seed, warn)
        splits = (self.train, self.val, self.test)
        self.data_digest = [crc32(rows, 0) for split in splits for rows in split.tensors]

    def _init(self, data: Data) -> tuple[Variables, Variables]:
        torch.default_generator.manual_seed(self.run.seed)
        with user_code():
            variables = self.problem.init(data)
        if not isinstance(variables, tuple | list) or len(variables) != 2:
            raise SettingError("problem", "`init` must return two things, x and y")
        return variables

    def agree_on_rows(self, merge: Merge) -> None:
        counts = self.train.counts
        own = [int(counts.sum()), int(counts.max()), bool(self.test.counts.any())]
        total, most, self.has_test_rows = merge(
            own, lambda a, b: [a[0] + b[0], max(a[1], b[1]), a[2] or b[2]]
        )
        if self.run.weighs_by_rows:
            share = self.agents[0].count / total
            self.weights, self._heaviest = counts * share, most * share

    def oracle(self) -> Oracle:
        size = self.run.algorithm.batch_size
        rows = None if size == "full" else size
        oracle = Oracle(self.problem, self.caller, self.val, self.train, rows)
        if self.run.weighs_by_rows:
            oracle.weigh(self.start[0].new_tensor(self.weights), self._heaviest)
        return oracle

    def shapes(self) -> dict[str, Any]:
        """What all agents must have in common before they can mix."""
        return {
            f"the shape of {level}.{entry.name}": list(entry.shape[entry.variable.per_row :])
            for level, space in (("x", self.x), ("y", self.y))
            for entry in space.entries
        } | {"the order of the variables": [e.name for e in self.x.entries + self.y.entries]}


def _describe(data: Data) -> dict[str, Any]:
    """What a result must record for its model to be used. It is the same at every agent."""
    origin = origin_of(data)
    return {
        "classes": data.classes,
        "classifies": bool(data.classes) or not data.train[-1].is_floating_point(),
        "features": data.features,
        "tensors": [[str(t.dtype).removeprefix("torch."), *t.shape[1:]] for t in data.train],
        "divisor": origin.divisor,
        "schema": origin.schema,
    }


def blank_data(description: dict[str, Any]) -> Data:
    """Two rows of zeros like the run's, for `init` where the real ones are not at hand."""
    rows = tuple(
        torch.zeros(2, *shape, dtype=getattr(torch, dtype))
        for dtype, *shape in description["tensors"]
    )
    classes, names = (tuple(description[part] or ()) or None for part in ("classes", "features"))
    origin = Origin(np.arange(2), schema=description["schema"], all_val_rows=2)
    return SourcedData(rows, rows, rows, classes, names, origin)
