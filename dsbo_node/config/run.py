"""The run file as a whole."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from dsbo_node.config.algorithms import AnyAlgorithm
from dsbo_node.config.data import AnyData, TableData
from dsbo_node.config.section import (
    FORMAT,
    BadKey,
    Count,
    FilePath,
    Format,
    Incidental,
    Seconds,
    Section,
    Shared,
    Whole,
    names_a_class,
    resolve_class,
)
from dsbo_node.config.ssh import SshSettings
from dsbo_node.config.stop import StopSettings
from dsbo_node.config.topology import NodeName, Topology
from dsbo_node.errors import SettingError, suggest

BUILT_IN_PROBLEMS = ("l2-tuning", "data-cleaning", "hyper-representation")


def _problem_name(name: Any, info: ValidationInfo) -> str:
    if name in BUILT_IN_PROBLEMS:
        return str(name)
    if not names_a_class(name):
        fix = suggest(str(name), [*BUILT_IN_PROBLEMS, "file.py:Class"])
        raise ValueError(f"unknown problem '{name}'; {fix}")
    return resolve_class(name, info)


def _device(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"expected cpu, cuda or cuda:N, got '{name}'")
    return name


class ProblemSettings(Section):
    name: Annotated[str, PlainValidator(_problem_name)]
    params: dict[str, JsonValue] = Field(default_factory=dict)


Deadline = Annotated[Seconds, Field(ge=0.1)]


def _fits_grpc(seconds: float) -> float:
    # gRPC gets two thirds of it, in milliseconds, as a 32-bit integer.
    if seconds > 37 * 86400:
        raise ValueError("expected at most 37d; a lost link is noticed only after this time")
    return seconds


class Timeouts(Section):
    start: Deadline = 600.0
    reconnect: Deadline = 300.0
    silence: Annotated[Deadline, AfterValidator(_fits_grpc)] = 30.0
    step: Deadline = 3600.0


class Tls(Section):
    path: FilePath
    operator: NodeName = "operator"


class Run(Section):
    """A validated run file. Every setting decides the result, unless it has a `Role`."""

    format: Format = FORMAT
    topology: Topology
    problem: ProblemSettings
    data: AnyData = None
    algorithm: AnyAlgorithm
    weighting: Literal["equal", "rows"] | None = None
    compression: Literal["none", "8-bit", "4-bit"] = "none"
    init_from: FilePath | None = None
    seed: Whole = 0
    dtype: Literal["float32", "float64"] = "float32"
    device: Incidental[Annotated[str, AfterValidator(_device)]] = "cpu"
    threads: Incidental[Annotated[Count, Field(le=1024)]] = 1
    eval_every: Shared[Count] = 50
    stop: Shared[StopSettings | None] = None
    checkpoint_every: Shared[Count | None] = None
    true_hypergradient: Incidental[bool] = False
    report: Incidental[bool] = True
    max_lead: Incidental[Count | None] = None
    max_restarts: Incidental[Whole] = 10
    timeouts: Incidental[Timeouts] = Field(default_factory=Timeouts)
    tls: Incidental[Tls | None] = None
    insecure: Incidental[bool] = False
    ssh: Incidental[SshSettings] = Field(default_factory=SshSettings)

    @model_validator(mode="after")
    def _has_one_guard(self) -> Self:
        if self.tls and self.insecure:
            raise BadKey("insecure", "contradicts tls; remove one")
        if self.tls and self.tls.operator.lower() in map(str.lower, self.topology.nodes):
            raise BadKey(
                ("tls", "operator"), f"'{self.tls.operator}' is a node; choose another name"
            )
        if self.tls and "ca" in map(str.lower, [*self.topology.nodes, self.tls.operator]):
            raise BadKey("tls", "the name 'ca' is the authority's; rename that node")
        return self

    @model_validator(mode="after")
    def _has_its_files(self) -> Self:
        own_files = isinstance(self.data, TableData) and not self.data.train
        for name, node in self.topology.nodes.items():
            if own_files and not (node.data and node.data.train):
                fix = (
                    "give every node `data: FILE` in the topology, or give one data.train to divide"
                )
                raise BadKey("data", f"node {name} has no training file; {fix}")
            if node.data and not own_files:
                fix = "use {name: table} without `train`, or remove the node's files"
                raise BadKey("data", f"node {name} names its own files; {fix}")
        if isinstance(self.data, TableData) and own_files:
            for key in ("val", "test", "partition"):
                if getattr(self.data, key) not in (None, "iid"):
                    raise BadKey(("data", key), "applies to one file that is divided; remove it")
        return self

    @property
    def weighs_by_rows(self) -> bool:
        return self.weighting == "rows" if self.weighting else isinstance(self.data, TableData)

    @property
    def lead(self) -> int:
        return self.max_lead or self.eval_every


RunSource = str | os.PathLike[str] | Mapping[str, Any]


def split_class(reference: str, key: str) -> tuple[Path, str]:
    """The file and class of a resolved `file.py:Class`."""
    file, _, name = reference.rpartition(":")
    if not Path(file).is_file():
        raise SettingError(key, f"no file {file}; paths start at the run file's folder")
    return Path(file), name
