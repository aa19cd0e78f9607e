"""Writes what a run leaves for its users."""

from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.rows import Rows
from dsbo_node.engine.evaluation.evaluator import Evaluator
from dsbo_node.engine.evaluation.scores import guesses
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.setup import Point, Setup
from dsbo_node.engine.tensor_files import write_tensors
from dsbo_node.folders import LOCAL, RESULT, RunFolder
from dsbo_node.problems.problem import Named, defines
from dsbo_node.spreadsheet import to_csv
from dsbo_node.storage import write_atomically


def write_results(setup: Setup, runner: RoundRunner, folder: RunFolder) -> None:
    evaluator, header = runner.evaluator, setup.description | {"round": runner.done}
    mean = evaluator.mean(runner.point)
    shared, first = _export(setup, mean, 0, local=False), setup.agents[0]
    if first.index == 0:
        write_tensors(folder.path / RESULT, shared, header)
    if len(setup.agents) == 1:
        write_tensors(folder.node(first.name).path / RESULT, shared, header)
    for held, agent in enumerate(setup.agents):
        if setup.x.shared < setup.x.size or setup.y.shared < setup.y.size:
            write_tensors(
                folder.node(agent.name).private / LOCAL, _export(setup, mean, held, True), {}
            )
    if defines(setup.problem, "suspicion"):
        for held, columns in enumerate(_judge_rows(setup, evaluator, mean)):
            path = folder.node(setup.agents[held].name).private / "suspects.csv"
            # With the mark, Excel reads it as UTF-8.
            write_atomically(path, _suspects(setup, held, columns).encode("utf-8-sig"))


def _export(setup: Setup, point: Point, held: int, local: bool) -> Named:
    named = {
        f"{prefix}.{name}": value
        for prefix, layout, flat in (("x", setup.x, point.x), ("model", setup.y, point.y))
        for name, value in layout.export(flat[held], local).items()
    }
    for name in setup.x.per_row if local else ():  # without the padding up to the largest agent
        named[f"x.{name}"] = named[f"x.{name}"][: setup.train.counts[held]]
    return named


def _judge_rows(setup: Setup, evaluator: Evaluator, mean: Point) -> list[Named]:
    def judge(x: Any, y: Any, rows: Rows) -> Named:
        columns = {"suspicion": setup.problem.suspicion(x, y, rows), "label": rows[-1]}
        if defines(setup.problem, "predict"):
            scores = setup.problem.predict(x, y, rows[0]).reshape(len(rows[0]), -1)
            columns["predicted"] = (
                guesses(scores) if setup.description["classifies"] else scores[:, 0]
            )
        return columns

    pieces: list[list[Named]] = [[] for _ in setup.agents]
    for block, columns in evaluator.apply(judge, mean, "train"):
        for offset, own in enumerate(pieces[block.agents]):
            own.append({name: values[offset] for name, values in columns.items()})
    return [{name: torch.cat([p[name] for p in own]).cpu() for name in own[0]} for own in pieces]


def _suspects(setup: Setup, held: int, columns: Named) -> str:
    origin, order = setup.origins[held], columns["suspicion"].argsort(descending=True, stable=True)

    def readable(targets: Tensor) -> list[Any]:
        if classes := setup.description["classes"]:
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
