"""Writes what a run leaves for its users."""

from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.rows import Rows
from dsbo_node.engine.attempt import Attempt
from dsbo_node.engine.evaluation import Evaluator, Point
from dsbo_node.engine.scores import guesses
from dsbo_node.engine.tensor_files import write_tensors
from dsbo_node.engine.workspace import Workspace
from dsbo_node.folders import LOCAL, RESULT, RunFolder, write_atomically
from dsbo_node.problems.problem import Named, defines
from dsbo_node.spreadsheet import to_csv


def write_results(work: Workspace, attempt: Attempt, folder: RunFolder) -> None:
    evaluator, header = attempt.evaluator, work.description | {"round": attempt.done}
    mean = evaluator.mean(attempt.point)
    shared, first = _export(work, mean, 0, local=False), work.agents[0]
    if first.index == 0:
        write_tensors(folder.path / RESULT, shared, header)
    if len(work.agents) == 1:
        write_tensors(folder.node(first.name).path / RESULT, shared, header)
    for held, agent in enumerate(work.agents):
        if work.x.shared < work.x.size or work.y.shared < work.y.size:
            write_tensors(
                folder.node(agent.name).private / LOCAL, _export(work, mean, held, True), {}
            )
    if defines(work.problem, "suspicion"):
        for held, columns in enumerate(_judge_rows(work, evaluator, mean)):
            path = folder.node(work.agents[held].name).private / "suspects.csv"
            # With the mark, Excel reads it as UTF-8.
            write_atomically(path, _suspects(work, held, columns).encode("utf-8-sig"))


def _export(work: Workspace, point: Point, held: int, local: bool) -> Named:
    named = {
        f"{prefix}.{name}": value
        for prefix, space, flat in (("x", work.x, point.x), ("model", work.y, point.y))
        for name, value in space.export(flat[held], local).items()
    }
    for name in work.x.per_row if local else ():  # without the padding up to the largest agent
        named[f"x.{name}"] = named[f"x.{name}"][: work.train.counts[held]]
    return named


def _judge_rows(work: Workspace, evaluator: Evaluator, mean: Point) -> list[Named]:
    def judge(x: Any, y: Any, rows: Rows) -> Named:
        columns = {"suspicion": work.problem.suspicion(x, y, rows), "label": rows[-1]}
        if defines(work.problem, "predict"):
            scores = work.problem.predict(x, y, rows[0]).reshape(len(rows[0]), -1)
            columns["predicted"] = (
                guesses(scores) if work.description["classifies"] else scores[:, 0]
            )
        return columns

    pieces: list[list[Named]] = [[] for _ in work.agents]
    for block, columns in evaluator.apply(judge, mean, "train"):
        for offset, own in enumerate(pieces[block.agents]):
            own.append({name: values[offset] for name, values in columns.items()})
    return [{name: torch.cat([p[name] for p in own]).cpu() for name in own[0]} for own in pieces]


def _suspects(work: Workspace, held: int, columns: Named) -> str:
    origin, order = work.origins[held], columns["suspicion"].argsort(descending=True, stable=True)

    def readable(targets: Tensor) -> list[Any]:
        if classes := work.description["classes"]:
            return [classes[int(label)] for label in targets.tolist()]
        scaling = origin.schema["target"] if origin.schema else {"scale": 1, "shift": 0}
        values: list[Any] = (targets * scaling["scale"] + scaling["shift"]).tolist()
        return values

    table: dict[str, Any] = {"rank": range(1, len(order) + 1)}
    if origin.ids is not None:
        table["id"] = origin.ids.take(order.numpy()).to_pylist()
    table["row"] = origin.numbers[order.numpy()].tolist()
    table["suspicion"] = columns["suspicion"][order].tolist()
    table |= {
        name: readable(columns[name][order]) for name in ("label", "predicted") if name in columns
    }
    return to_csv(list(table), zip(*table.values(), strict=True))
