"""The run file as a whole."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from dsbo_node.config.algorithms import AlgorithmSettings, AnyAlgorithm
from dsbo_node.config.compatibility import Combination, find_conflict
from dsbo_node.config.compression import AnyCompression
from dsbo_node.config.data import AnyData, TableData
from dsbo_node.config.features import Feature
from dsbo_node.config.membership import Absence
from dsbo_node.config.privacy import Privacy
from dsbo_node.config.problem import ProblemSettings
from dsbo_node.config.section import (
    FORMAT,
    BadKey,
    Count,
    FilePath,
    Format,
    Incidental,
    NonNegative,
    Seconds,
    Section,
    Shared,
    Whole,
    listed,
)
from dsbo_node.config.ssh import SshSettings
from dsbo_node.config.stop import StopSettings
from dsbo_node.config.topology import NodeName, Topology
from dsbo_node.errors import SettingError, suggest

SHORTEST_SILENCE = 3.0  # seconds; a busy machine may take nearly that long to answer a ping
PRIVATE_CHECKPOINTS = 20


def _device(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"expected cpu, cuda or cuda:N, got '{name}'")
    return name


def _weighting(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError(
            "expected equal, rows, or weights by node that are not negative, such as {north: 2}"
        ) from None


Weighting = Annotated[Literal["equal", "rows"] | dict[str, NonNegative], WrapValidator(_weighting)]
LogStores = Annotated[list[Literal["tensorboard", "mlflow"]], BeforeValidator(listed)]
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


def _default_eval_every(earlier_fields: dict[str, Any]) -> int:
    # The algorithm is missing here if it was refused.
    algorithm: AlgorithmSettings = earlier_fields.get("algorithm", AlgorithmSettings)
    return algorithm.default_eval_every


class Run(Section):
    """A validated run file. Every setting decides the result, unless it has a `Role`."""

    format: Format = FORMAT
    topology: Topology
    problem: ProblemSettings
    data: AnyData = None
    algorithm: AnyAlgorithm
    weighting: Weighting | None = None
    guard: bool = True
    compression: AnyCompression = "none"
    privacy: Privacy | None = None
    init_from: FilePath | None = None
    seed: Whole = 0
    dtype: Literal["float32", "float64"] = "float32"
    device: Incidental[Annotated[str, AfterValidator(_device)]] = "cpu"
    threads: Incidental[Annotated[Count, Field(le=1024)]] = 1
    eval_every: Shared[Count] = Field(default_factory=_default_eval_every)
    eval_rows: Count | None = None
    stop: Shared[StopSettings | None] = None
    checkpoint_every: Shared[Count | None] = None
    absence: Shared[Absence | None] = None
    true_hypergradient: Incidental[bool] = False
    report: Incidental[bool] = True
    log_to: Incidental[LogStores | None] = None
    max_lead: Incidental[Count | None] = None
    max_restarts: Incidental[Whole] = 10
    timeouts: Incidental[Timeouts] = Field(default_factory=Timeouts)
    tls: Incidental[Tls | None] = None
    insecure: Incidental[bool] = False
    ssh: Incidental[SshSettings] = Field(default_factory=SshSettings)

    @model_validator(mode="after")
    def _weighs_its_nodes(self) -> Self:
        for name in self.site_weights:
            if name not in self.topology.nodes:
                raise BadKey(
                    ("weighting", name), f"no such node; {suggest(name, self.topology.nodes)}"
                )
        if self.site_weights and not any(self.site_weights.get(n, 1) for n in self.topology.nodes):
            raise BadKey("weighting", "every node has the weight 0; raise one")
        return self

    @model_validator(mode="after")
    def _check_compatibility(self) -> Self:
        if conflict := find_conflict(Combination(self.used_features, self.algorithm, self.problem)):
            raise BadKey(tuple(conflict.key.split(".")), conflict.message)
        return self

    @model_validator(mode="after")
    def _has_no_looser_budgets(self) -> Self:
        for name, node in self.topology.nodes.items():
            where = ("topology", "nodes", name, "privacy")
            if node.privacy and not self.privacy:
                raise BadKey(where, "the run has no `privacy`; add that, which this then tightens")
            for key, own in node.privacy or ():
                if own and own > getattr(self.privacy, key):
                    raise BadKey((*where, key), "is above the run's; a site can only be stricter")
        return self

    @model_validator(mode="after")
    def _has_tls_or_not(self) -> Self:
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
        if isinstance(self.weighting, str):
            return self.weighting == "rows"
        return isinstance(self.data, TableData)

    @property
    def divides_rows(self) -> bool:
        """Whether a node's rows depend on how many nodes there are."""
        if isinstance(self.data, TableData):
            return bool(self.data.train)
        return bool(self.data and (self.data.name, self.data.partition) != ("synthetic", "iid"))

    @property
    def has_lazy_tables(self) -> bool:
        """Whether texts or images are read for each batch, since they are not embedded once."""
        is_embedded = self.problem.pretrained and not self.problem.tunes_adapters
        return isinstance(self.data, TableData) and bool(self.data.media) and not is_embedded

    @property
    def site_weights(self) -> Mapping[str, float]:
        """Factors of the nodes' usual shares. A node that is not named has 1."""
        return self.weighting if isinstance(self.weighting, dict) else {}

    @property
    def used_features(self) -> set[Feature]:
        """The features that the settings turn on, apart from those of how the agents mix."""
        features = self.algorithm.used_features | self.problem.used_features
        if self.data:
            features |= self.data.used_features
        if self.privacy:
            features.add(Feature.PRIVACY)
        if self.init_from:
            features.add(Feature.INIT_FROM)
        if self.true_hypergradient:
            features.add(Feature.TRUE_HYPERGRADIENT)
        return features

    def holdout_fraction(self, of_validation_rows: bool, node: str = "") -> float:
        """The share of a node's validation rows to hold out, or else of its training rows."""
        if self.site_weights.get(node) == 0:  # its rows must not steer the guard either
            return 0.0
        if self.data and self.data.holdout_fraction is not None:
            return self.data.holdout_fraction
        if not (isinstance(self.data, TableData) or self.problem.needs_trusted_rows):
            return 0.0
        return 0.25 if of_validation_rows else 0.125

    @property
    def user_code(self) -> dict[str, tuple[str, str]]:
        """By section, the key and the value of each `file.py:name`."""
        named = {"problem": self.problem.code, "algorithm": ("algorithm.name", self.algorithm.name)}
        return {section: code for section, code in named.items() if ":" in code[1]}

    @property
    def silence(self) -> float:
        """Seconds after which a silent link is dropped. An absence must be noticed in time."""
        most = max(self.absence.after, SHORTEST_SILENCE) if self.absence else math.inf
        return min(self.timeouts.silence, most)

    @property
    def rounds_between_checkpoints(self) -> int | None:
        """Rounds that a change of view undoes are paid for twice, so `privacy` keeps them few."""
        is_costly = self.privacy and self.absence
        usual = math.ceil(self.algorithm.rounds / PRIVATE_CHECKPOINTS) if is_costly else None
        return self.checkpoint_every or usual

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
