"""A comparison file, and the trials that it asks for."""

import hashlib
import json
import math
import os
import random
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from dsbo_node.config.class_references import CLASSES_IN_PROCESS, IN_PROCESS
from dsbo_node.config.document import Document
from dsbo_node.config.paths import resolve_path
from dsbo_node.config.run import RunSource
from dsbo_node.config.section import (
    FORMAT,
    BadKey,
    Count,
    Format,
    Number,
    Positive,
    Section,
    Whole,
    with_units,
    wrap_in_list,
)
from dsbo_node.config.stop import StopSettings
from dsbo_node.errors import InputError
from dsbo_node.plan import Plan
from launcher.provisioning.node_files import data_paths

MAX_TRIALS = 10_000
PILOT_ROUNDS = 1000  # under `equal`, what a trial plans until its pilot has found the real number
# Of the run file's `algorithm`.
_COMMON_KEYS = {"rounds", "batch_size", "val_batch_size", "consensus_steps"}

Keys = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Bytes = Annotated[
    Positive, with_units({"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}, "20MB")
]


def _file_or_settings(value: Any, info: ValidationInfo) -> Any:
    return value if isinstance(value, Mapping) else str(resolve_path(value, info))


class Target(Section):
    metric: str
    value: Number


class Equal(Section):
    """The one cost that every trial may spend, as its metrics count it."""

    oracle_calls: Count | None = None
    bytes_sent: Bytes | None = None

    @model_validator(mode="before")
    @classmethod
    def _names_one_cost(cls, value: Any) -> Any:
        if not isinstance(value, Mapping) or sum(v is not None for v in value.values()) != 1:
            raise ValueError(
                "give one cost and its amount, such as {oracle_calls: 3000} or {bytes_sent: 20MB}"
            )
        return value

    @property
    def cost(self) -> str:
        return "oracle_calls" if self.oracle_calls else "bytes_sent"

    @property
    def amount(self) -> float:
        return float(getattr(self, self.cost))


class Design(Section):
    """A validated comparison file."""

    format: Format = FORMAT
    run: Annotated[Any, PlainValidator(_file_or_settings)]
    methods: Annotated[dict[str, Keys], Field(min_length=1)]
    scenarios: Annotated[dict[str, Keys], Field(min_length=1)] = Field(default={"": {}})
    seeds: Annotated[list[Whole], Field(min_length=1)] = Field(default=[0, 1, 2])
    budget: Count | None = None
    select: str = "val_loss"
    target: Target | None = None
    equal: Equal | None = None
    figures: Annotated[list[str], BeforeValidator(wrap_in_list)] | None = None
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

    @model_validator(mode="after")
    def _leaves_rounds_to_equal(self) -> Self:
        for section, key in (("methods", "rounds"), ("scenarios", "algorithm.rounds")):
            for label, keys in getattr(self, section).items():
                if self.equal and key in keys:
                    raise BadKey((section, label, key), "`equal` decides the rounds; remove one")
        return self


def sign_of(metric: str) -> int:
    """Times the metric, higher is better."""
    return StopSettings(metric=metric, patience=1).sign


@dataclass(frozen=True)
class Trial:
    """One run: a candidate of a method, in a scenario, with a seed."""

    scenario: str
    method: str
    tuned: dict[str, Any]  # this candidate's values of the settings that have a list
    automatic: list[str]
    seed: int
    plan: Plan
    backend: str
    equal: Equal | None = None  # if given, the plan's rounds are still to be worked out
    fixed_name: str = ""  # where the name cannot follow from the settings

    @property
    def uses_class_in_process(self) -> bool:
        run = self.plan.run
        return any(part.name.startswith(IN_PROCESS) for part in (run.algorithm, run.problem))

    @cached_property
    def name(self) -> str:
        """From all that can change a result or a time, so that only equal trials are reused."""
        if self.fixed_name:
            return self.fixed_name
        paths = map(Path, data_paths(self.plan, self.plan.graph.names))
        files = [
            (found.st_size, found.st_mtime) for found in (p.stat() for p in paths if p.exists())
        ]
        run = self.plan.to_json()["run"]
        settings: list[Any] = [version("dsbo"), self.plan.identity(), run, files, self.backend]
        if self.equal:
            settings.append([self.equal.cost, self.equal.amount])
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]


def read_design(source: RunSource) -> tuple[Design, list[Trial]]:
    if isinstance(source, Mapping):
        document = Document(_as_in_a_file(source, {}), "the comparison", Path.cwd())
    else:
        document = Document.read(Path(source))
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
    run = _run_source(design, document.folder)
    usual = Plan.read(run, any_method=True).run.algorithm
    shared = usual.model_dump(include=_COMMON_KEYS, exclude_none=True)
    trials = []
    for scenario, changes in design.scenarios.items():
        for label, grid in grids.items():
            name = str(grid.get("name", label))
            name = str(document.folder / name) if ".py:" in name else name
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
                        **({"algorithm.rounds": PILOT_ROUNDS} if design.equal else {}),
                        "seed": seed,
                        "report": False,
                    }
                    try:
                        plan = Plan.read(run, overrides, document.folder, any_method=True)
                    except InputError as error:
                        cause = f"in {scenario}: {error}" if scenario else str(error)
                        raise document.error(["methods", label], cause) from None
                    if design.select.startswith("holdout_") and not plan.run.holdout_fraction(True):
                        raise document.error(
                            ["select"], "this run holds out no rows; set data.holdout_fraction"
                        )
                    trials.append(
                        Trial(
                            scenario,
                            label,
                            tuned,
                            _automatic(plan),
                            seed,
                            plan,
                            design.backend,
                            design.equal,
                        )
                    )
    # A class without a file may have been edited since any earlier trial, and nothing would show.
    return design, [
        replace(trial, fixed_name=secrets.token_hex(8)) if trial.uses_class_in_process else trial
        for trial in trials
    ]


def _as_in_a_file(value: Any, classes: dict[str, type]) -> Any:
    """From Python, a grid may be an array, a file a Path, and a method a class."""
    if isinstance(value, Mapping):
        return {key: _as_in_a_file(item, classes) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_in_a_file(item, classes) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, type):
        name = IN_PROCESS + value.__name__
        while classes.setdefault(name, value) is not value:  # two may share a name
            name += "'"
        CLASSES_IN_PROCESS[name] = value
        return name
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _run_source(design: Design, folder: Path) -> RunSource:
    """The run file, or its settings with paths that start at `folder`."""
    if not isinstance(design.run, Mapping):
        return Path(design.run)
    settings = Document({}, "", folder)
    for key, value in design.run.items():
        settings.set(str(key), value, folder)
    return settings.content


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
    chooses = plan.run.algorithm.can_choose_steps
    return [key for key in ("eta_x", "eta_z") if chooses and key not in known]
