"""What `dsbo.run` returns."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.storage import read_json
from launcher import formatting

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Result:
    """The run directory at `path`."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        object.__setattr__(self, "path", Path(path))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return read_json(RunFolder(self.path).summary) or {}

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each evaluation, oldest first."""
        return RunFolder(self.path).read_metrics()

    @cached_property
    def x(self) -> "dict[str, Tensor]":
        """The agents' mean of the shared upper variables."""
        return self._tensors("x.")

    @cached_property
    def model(self) -> "dict[str, Tensor]":
        """The agents' mean of the shared lower variables; for a module, its `state_dict`."""
        return self._tensors("model.")

    def _tensors(self, prefix: str) -> "dict[str, Tensor]":
        from dsbo_node.engine.tensor_files import read_tensors, under  # imports torch

        return under(prefix, read_tensors(self.path / RESULT)[0])


def opening(result: Result) -> str:
    summary = result.summary
    if summary["status"] == "failed":
        return (
            f"Failed. The last evaluation was at round {summary['rounds']:,}."
            if summary["metrics"]
            else "Failed."
        )
    rounds = formatting.counted(summary["rounds"], "round")
    took, sent = formatting.duration(summary["seconds"]), formatting.size(summary["bytes_sent"])
    return f"{summary['status'].capitalize()} after {rounds} in {took}; {sent} sent."


def facts(result: Result, agents: int) -> list[tuple[str, str]]:
    summary, history = result.summary, result.metrics
    rows = [("because", summary["reason"])] if "reason" in summary else []
    if history:
        first, last = history[0], history[-1]
        for name in last:
            if name.endswith("_loss") or name.startswith(
                ("val_", "test_", "local_test_", "suspect_")
            ):
                start = f"(from {formatting.metric(name, first[name])})" if name in first else ""
                rows.append(
                    (name.replace("_", " "), f"{formatting.metric(name, last[name]):<9} {start}")
                )
        rows.append(("disagreement", f"{last['disagreement']:.3g}"))
        if last["compute_seconds"] or last["wait_seconds"]:
            compute, wait = (
                formatting.duration(last[f"{part}_seconds"]) for part in ("compute", "wait")
            )
            sent = formatting.size(last["bytes_sent"] / agents)
            rows.append(("per agent", f"{compute} computing, {wait} waiting, {sent} sent"))
    if took := summary.get("agreement_seconds"):
        count = formatting.counted(summary["agreements"], "agreement")
        rows.append(("agreeing", f"{formatting.duration(took)} in {count}"))
    if summary.get("simulated_seconds"):
        rows.append(("simulated time", formatting.duration(summary["simulated_seconds"])))
    if link := summary.get("slowest_link"):
        took = f"{formatting.duration(link['seconds'])} a message, mostly {link['limit']}"
        rows.append(("slowest link", f"{link['from']} to {link['to']}: {took}"))
    if (device := summary.get("slowest_device")) and device["seconds"]:
        rows.append(
            ("slowest device", f"{device['node']}: {formatting.duration(device['seconds'])} a step")
        )
    return rows


def describe(result: Result, agents: int) -> str:
    rows = [*facts(result, agents), ("results in", str(result.path))]
    width = max(len(label) for label, _ in rows)
    return "\n".join([opening(result), *(f"  {label:<{width}}  {text}" for label, text in rows)])
