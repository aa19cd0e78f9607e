"""A comparison file, and the trials that it asks for."""

import hashlib
import json
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dsbo_node.config.document import Document
from dsbo_node.config.section import FORMAT, BadKey, Count, FilePath, Format, Number, Section, Whole
from dsbo_node.config.stop import StopSettings
from dsbo_node.errors import InputError
from dsbo_node.plan import Plan
from launcher.placement import data_paths

MAX_TRIALS = 10_000

Keys = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]


class Target(Section):
    metric: str
    value: Number


class Design(Section):
    format: Format = FORMAT
    run: FilePath
    methods: Annotated[dict[str, Keys], Field(min_length=1)]
    scenarios: Annotated[dict[str, Keys], Field(min_length=1)] = Field(default={"": {}})
    seeds: Annotated[list[Whole], Field(min_length=1)] = Field(default=[0, 1, 2])
    budget: Count | None = None
    select: str = "val_loss"
    target: Target | None = None
    backend: Literal["sim", "local"] = "sim"

    @model_validator(mode="after")
    def _is_fair(self) -> Self:
        if not self.select.startswith(("val_", "holdout_")):
            raise BadKey("select", "test rows may choose nothing; name a holdout_ or a val_ metric")
        for key, metric in (
            ("select", self.select),
            ("target", self.target and self.target.metric),
        ):
            try:
                sign_of(metric or self.select)
            except ValueError:
                raise BadKey(
                    key, f"is more {metric} better? End its name in _loss or _accuracy"
                ) from None
        return self


def sign_of(metric: str) -> int:
    """Times the metric, higher is better."""
    return StopSettings(metric=metric, patience=1).sign


@dataclass(frozen=True)
class Trial:
    scenario: str
    method: str
    tuned: dict[str, Any]  # this candidate's values of the settings that have a list
    automatic: list[str]
    seed: int
    plan: Plan
    backend: str

    @cached_property
    def name(self) -> str:
        """From all that can change a result or a time, so that only equal trials are reused."""
        paths = map(Path, data_paths(self.plan, self.plan.graph.names))
        files = [
            (found.st_size, found.st_mtime) for found in (p.stat() for p in paths if p.exists())
        ]
        settings = [self.plan.identity(), self.plan.to_json()["run"], files, self.backend]
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]


def read_design(file: Path) -> tuple[Design, list[Trial]]:
    document = Document.read(file)
    design = document.validate(Design)
    grids = {label: dict(_leaves(keys)) for label, keys in design.methods.items()}
    sizes = {
        label: math.prod(len(v) for v in grid.values() if isinstance(v, list))
        for label, grid in grids.items()
    }
    budget = design.budget or min((size for size in sizes.values() if size > 1), default=1)
    for label, size in sizes.items():
        if size == 0 or 1 < size < budget:
            raise document.error(
                ["methods", label], f"has {size} candidates, fewer than the budget; add values"
            )
    total = (
        len(design.scenarios)
        * len(design.seeds)
        * sum(min(size, budget) for size in sizes.values())
    )
    if total > MAX_TRIALS:
        raise document.error(
            ["methods"], f"{total:,} trials pass the limit of {MAX_TRIALS:,}; set a budget"
        )
    shared = Plan.read(design.run).run.algorithm.model_dump(include={"rounds", "batch_size"})
    trials = []
    for scenario, changes in design.scenarios.items():
        for label, grid in grids.items():
            name = str(grid.get("name", label))
            name = str(file.absolute().parent / name) if ".py:" in name else name
            for tuned in _candidates(grid, sizes[label], budget):
                own = {
                    f"algorithm.{key}": value
                    for key, value in (grid | tuned | {"name": name}).items()
                }
                for seed in dict.fromkeys(design.seeds):
                    overrides = {
                        "algorithm": shared,
                        **changes,
                        **own,
                        "seed": seed,
                        "report": False,
                    }
                    try:
                        plan = Plan.read(design.run, overrides, file.absolute().parent)
                    except InputError as error:
                        raise document.error(["methods", label], str(error)) from None
                    if design.select.startswith("holdout_") and not plan.run.holdout_fraction(True):
                        raise document.error(
                            ["select"], "this run holds out no rows; set data.holdout_fraction"
                        )
                    trials.append(
                        Trial(scenario, label, tuned, _automatic(plan), seed, plan, design.backend)
                    )
    return design, trials


def _leaves(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _candidates(grid: Mapping[str, Any], size: int, budget: int) -> Iterator[dict[str, Any]]:
    """All of a grid that fits the budget, else a seeded sample of it."""
    for number in sorted(random.Random(0).sample(range(size), min(size, budget))):
        tuned = {}
        for key, values in grid.items():
            if isinstance(values, list):
                number, index = divmod(number, len(values))
                tuned[key] = values[index]
        yield tuned


def _automatic(plan: Plan) -> list[str]:
    given = plan.run.algorithm.model_dump(exclude_none=True)
    known = {*given, *(["eta_z"] if "eta_y" in given else [])}
    chooses = given["name"] in ("dsgda-local", "dsgda-fast", "dsgda-gt")
    return [key for key in ("eta_x", "eta_z") if chooses and key not in known]
