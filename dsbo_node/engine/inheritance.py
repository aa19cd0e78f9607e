"""`init_from`: a new run starts at an earlier one's variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.rows import Agent
from dsbo_node.engine.checkpoints import Checkpoints, Snapshot
from dsbo_node.engine.evaluation import Point
from dsbo_node.engine.tensor_files import read_tensors, under
from dsbo_node.engine.transport import Transport
from dsbo_node.engine.workspace import Workspace
from dsbo_node.errors import SettingError
from dsbo_node.folders import LOCAL, RESULT, RunFolder
from dsbo_node.problems.problem import Named
from dsbo_node.problems.space import Space


@dataclass(frozen=True)
class Legacy:
    """What one agent finds of the earlier run, under the names of a result."""

    done: int
    description: dict[str, Any]
    variables: Named
    is_checkpoint: bool = False


def bequest(work: Workspace, point: Point) -> Snapshot:
    """For a node's checkpoint, so that a run that lost a site for good still leaves a legacy."""
    if len(work.agents) > 1:
        return {}
    return {"description": work.description} | {
        f"own.{prefix}.{name}": view
        for prefix, space, flat in (("x", work.x, point.x), ("model", work.y, point.y))
        for name, view in space.views(flat[0]).items()
    }


class Inheritance:
    """A site that is new needs no copy of the earlier run: it takes the others' mean."""

    def __init__(self, path: Path, agents: Sequence[Agent]) -> None:
        self._path, shared = path, _from_result(path)
        self._found = [_newest(RunFolder(path), agent.name, shared) for agent in agents]

    def description(self, transport: Transport) -> dict[str, Any]:
        own = next((legacy.description for legacy in self._found if legacy), None)
        agreed = transport.merge(own, lambda a, b: a or b)
        if agreed is None:
            raise SettingError(
                "init_from",
                f"no node finds a result or checkpoint in {self._path}; name a run directory",
            )
        return agreed

    def starting_point(self, work: Workspace, transport: Transport) -> tuple[Tensor, Tensor]:
        # An early result is stale beside any node's checkpoints.
        own = max((legacy.is_checkpoint for legacy in self._found if legacy), default=False)
        checkpoints = transport.merge(own, lambda a, b: a or b)
        self._counts = [
            bool(legacy and legacy.is_checkpoint == checkpoints) for legacy in self._found
        ]
        return (
            self._inherit("x.", work.x, work.start[0].clone(), transport),
            self._inherit("model.", work.y, work.start[1].clone(), transport),
        )

    def _inherit(self, prefix: str, space: Space, start: Tensor, transport: Transport) -> Tensor:
        for flat, legacy in zip(start, self._found, strict=True):
            lacking = space.load(flat, under(prefix, legacy.variables)) if legacy else []
            for entry in space.entries:
                if entry.name in lacking and not entry.local:
                    raise SettingError(
                        "init_from",
                        f"{self._path} has no {prefix}{entry.name} of shape {list(entry.shape)}; "
                        "use the same problem and features",
                    )
        # In float64 the mean of equal float32 values is exact.
        held = start.new_tensor(self._counts).double()[:, None]
        sums = transport.agree(torch.cat([held, start[:, : space.shared] * held], dim=1), "sum")
        start[:, : space.shared] = sums[1:] / sums[0]
        return start


def _from_result(folder: Path) -> Legacy | None:
    if not (folder / RESULT).is_file():
        return None
    variables, description = read_tensors(folder / RESULT)
    return Legacy(description.pop("round"), description, variables)


def _newest(folder: RunFolder, name: str, shared: Legacy | None) -> Legacy | None:
    own = folder.node(name)
    result, checkpoints = shared or _from_result(own.path), Checkpoints(own.private)
    done = max(checkpoints.intact(lambda _: None), default=-1)
    if done > (result.done if result else -1):
        saved = checkpoints.load(done)
        return Legacy(done, saved["description"], under("own.", saved), is_checkpoint=True)
    if result and (own.private / LOCAL).is_file():
        local = read_tensors(own.private / LOCAL)[0]
        return Legacy(result.done, result.description, result.variables | local)
    return result
