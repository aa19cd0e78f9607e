"""Writes what a run leaves for its users."""

from dsbo_node.engine.evaluation import Point
from dsbo_node.engine.tensor_files import write_tensors
from dsbo_node.engine.workspace import Workspace
from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.problems.problem import Named


def write_results(work: Workspace, mean: Point, folder: RunFolder) -> None:
    shared, first = _export(work, mean, 0, local=False), work.agents[0]
    header = {"classes": work.classes}
    if first.index == 0:
        write_tensors(folder.path / RESULT, shared, header)
    if len(work.agents) == 1:
        write_tensors(folder.node(first.name).path / RESULT, shared, header)


def _export(work: Workspace, point: Point, held: int, local: bool) -> Named:
    return {
        f"{prefix}.{name}": value
        for prefix, space, flat in (("x", work.x, point.x), ("model", work.y, point.y))
        for name, value in space.export(flat[held], local).items()
    }
