"""`Run` is the model of a whole run file, with the checks that span several of its sections."""

import math
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dsbo_node.common.errors import suggest_choice
from dsbo_node.config.algorithms import AlgorithmSettings, AnyAlgorithm
from dsbo_node.config.compatibility import Combination, find_conflict
from dsbo_node.config.compression import AnyCompression
from dsbo_node.config.data import AnyData, SyntheticData, TableData
from dsbo_node.config.early_stopping import EarlyStoppingSettings
from dsbo_node.config.fold import Fold
from dsbo_node.config.membership import AbsenceSettings
from dsbo_node.config.paths import FilePath
from dsbo_node.config.privacy import PrivacySettings
from dsbo_node.config.problem import ProblemSettings
from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.config.section import (
    FORMAT,
    BadKey,
    Count,
    Format,
    NonNegative,
    NotInIdentity,
    SameAtAllNodes,
    Section,
    Whole,
    with_one_message,
    wrap_in_list,
)
from dsbo_node.config.ssh import SshSettings
from dsbo_node.config.timeouts import Timeouts
from dsbo_node.config.topology import NodeName, Topology

SHORTEST_SILENCE = 3.0  # A busy machine may take nearly so many seconds to answer a ping.
PRIVATE_CHECKPOINTS = 20  # A run with `privacy` and `absence` saves so often by default.


def check_device(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"expected cpu, cuda or cuda:N, got '{name}'")
    return name


Weighting = Annotated[
    Literal["equal", "rows"] | dict[str, NonNegative],
    with_one_message(
        "expected equal, rows, or weights by node that are not negative, such as {north: 2}"
    ),
]
LogStores = Annotated[list[Literal["tensorboard", "mlflow"]], BeforeValidator(wrap_in_list)]


class TlsSettings(Section):
    """These settings name the folder of certificates, and the operator's identity among them."""

    path: FilePath
    operator: NodeName = "operator"


def _default_eval_every(earlier_fields: dict[str, Any]) -> int:
    # The algorithm is missing here if it was refused.
    algorithm: AlgorithmSettings = earlier_fields.get("algorithm", AlgorithmSettings)
    return algorithm.default_eval_every


class Run(Section):
    """A run is a validated run file. Each setting decides the result, unless its role says not."""

    format: Format = FORMAT
    topology: Topology
    problem: ProblemSettings
    data: AnyData = None
    privacy: PrivacySettings | None = None  # The algorithm's defaults depend on it.
    algorithm: AnyAlgorithm
    weighting: Weighting | None = None
    guard: bool = True
    compression: AnyCompression = "none"
    secure_aggregation: bool = False
    init_from: FilePath | None = None
    fold: Fold | None = None
    seed: Whole = 0
    dtype: Literal["float32", "float64"] = "float32"
    mixed_precision: Literal["bf16"] | None = None
    device: NotInIdentity[Annotated[str, AfterValidator(check_device)]] = "cpu"
    threads: NotInIdentity[Annotated[Count, Field(le=1024)]] = 1
    eval_every: SameAtAllNodes[Count] = Field(default_factory=_default_eval_every)
    eval_rows: Count | None = None
    stop: SameAtAllNodes[EarlyStoppingSettings | None] = None
    checkpoint_every: SameAtAllNodes[Count | None] = None
    absence: SameAtAllNodes[AbsenceSettings | None] = None
    intervals: SameAtAllNodes[Literal["auto", True, False]] = "auto"
    true_hypergradient: NotInIdentity[bool] = False
    report: NotInIdentity[bool] = True
    log_to: NotInIdentity[LogStores | None] = None
    max_lead: NotInIdentity[Count | None] = None
    max_restarts: NotInIdentity[Whole] = 10
    timeouts: NotInIdentity[Timeouts] = Field(default_factory=Timeouts)
    tls: NotInIdentity[TlsSettings | None] = None
    insecure: NotInIdentity[bool] = False
    ssh: NotInIdentity[SshSettings] = Field(default_factory=SshSettings)

    @field_validator("algorithm")
    @classmethod
    def _apply_additive_defaults(cls, algorithm: AlgorithmSettings, info: ValidationInfo) -> Any:
        """Give an additive model the method's own defaults for such models."""
        problem = info.data.get("problem")  # It is missing if it was refused.
        if not (problem and problem.has_basis):
            return algorithm
        kept = algorithm.model_fields_set
        if info.data.get("privacy"):  # A larger batch would need more noise.
            kept = kept | {"batch_size"}
        defaults = algorithm.additive_defaults.items()
        return algorithm.model_copy(update={k: value for k, value in defaults if k not in kept})

    @model_validator(mode="after")
    def _check_weighting(self) -> Self:
        for name in self.site_weights:
            if name not in self.topology.nodes:
                raise BadKey(
                    ("weighting", name),
                    f"no such node; {suggest_choice(name, self.topology.nodes)}",
                )
        if all(self.site_weights.get(name) == 0 for name in self.topology.nodes):
            raise BadKey("weighting", "every node has the weight 0; raise one")
        return self

    @model_validator(mode="after")
    def _check_compatibility(self) -> Self:
        if conflict := find_conflict(Combination(self.used_features, self.algorithm, self.problem)):
            raise BadKey(tuple(conflict.key.split(".")), conflict.message)
        return self

    @model_validator(mode="after")
    def _check_node_budgets(self) -> Self:
        for name, node in self.topology.nodes.items():
            if not node.privacy:
                continue
            where = ("topology", "nodes", name, "privacy")
            if not self.privacy:
                raise BadKey(where, "the run has no `privacy`; add that, which this then tightens")
            for key, own in node.privacy:
                if own and own > getattr(self.privacy, key):
                    raise BadKey((*where, key), "is above the run's; a site can only be stricter")
        return self

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if not self.tls:
            return self
        if self.insecure:
            raise BadKey("insecure", "contradicts tls; remove one")
        names = {name.lower() for name in self.topology.nodes_and_hubs}
        operator = self.tls.operator.lower()
        if operator in names:
            raise BadKey(
                ("tls", "operator"), f"'{self.tls.operator}' is a node; choose another name"
            )
        if "ca" in names or operator == "ca":
            raise BadKey("tls", "the name 'ca' is the authority's; rename that node")
        return self

    @model_validator(mode="after")
    def _check_data_files(self) -> Self:
        nodes_have_files = isinstance(self.data, TableData) and not self.data.train
        for name, node in self.topology.nodes.items():
            if nodes_have_files and not (node.data and node.data.train):
                fix = (
                    "give every node `data: FILE` in the topology, or give one data.train to divide"
                )
                raise BadKey("data", f"node {name} has no training file; {fix}")
            if node.data and not nodes_have_files:
                fix = "use {name: table} without `train`, or remove the node's files"
                raise BadKey("data", f"node {name} names its own files; {fix}")
        if nodes_have_files:
            for key in ("val", "test", "partition"):
                if getattr(self.data, key) not in (None, "iid"):
                    raise BadKey(("data", key), "applies to one file that is divided; remove it")
        return self

    @model_validator(mode="after")
    def _check_fold(self) -> Self:
        if not self.fold:
            return self
        if obstacle := self.find_obstacle_to_folds(by_site=self.fold.site is not None):
            raise BadKey("fold", obstacle)
        return self

    def find_obstacle_to_folds(self, by_site: bool) -> str | None:
        """Say why a cross-validation of this run would not work or would mislead, if it would."""
        data = self.data
        if self.privacy:
            return (
                "under `privacy` every fold would spend each site's budget again; go by the run's "
                "own held-out scores, which the budget covers, or remove `privacy`"
            )
        if not isinstance(data, TableData):
            rows = f"data.name: {data.name}" if data else "a problem's own `load`"
            return f"folds are drawn from files of data.name: table or images, not from {rows}"
        if self.init_from:
            return "the model of `init_from` may have seen a fold's test rows; remove `init_from`"
        if self.stop and "test_" in (self.stop.metric or ""):
            return (
                f"stop.metric: {self.stop.metric} would let a fold's test rows choose its model; "
                "watch a held-out score, such as holdout_loss"
            )
        if by_site and data.train and data.partition != "by-column":
            return (
                f"with data.partition: {data.partition} the nodes are no real sites; give a number "
                "of folds, or name the column of sites as data.site"
            )
        if by_site and self.problem.needs_trusted_rows:
            return (
                f"{self.problem.name} doubts the labels on which a left-out site would be scored; "
                "give a number of folds, which test only trusted rows"
            )
        files = [data, *(node.data for node in self.topology.nodes.values() if node.data)]
        if not by_site and data.time and (data.trusted or any(each.val for each in files)):
            return (
                "with data.time a fold learns only from earlier rows, and those of a `val` file or "
                "of data.trusted may be later; put all rows in the training file, unmarked"
            )
        return None

    @property
    def weighs_by_rows(self) -> bool:
        """Whether a node counts in proportion to its rows, as it does by default for tables."""
        if isinstance(self.weighting, str):
            return self.weighting == "rows"
        return isinstance(self.data, TableData)

    @property
    def divides_rows(self) -> bool:
        """Whether a node's rows depend on how many nodes there are."""
        if isinstance(self.data, TableData):
            return bool(self.data.train)
        if isinstance(self.data, SyntheticData):
            return self.data.partition != "iid"
        return self.data is not None

    @property
    def has_lazy_tables(self) -> bool:
        """Whether texts or images are read for each batch, since they are not embedded once."""
        is_embedded = self.problem.pretrained and not self.problem.tunes_adapters
        return isinstance(self.data, TableData) and bool(self.data.media) and not is_embedded

    @property
    def problem_without_tuning(self) -> ProblemSettings:
        """The problem of a baseline with x frozen, which needs a penalty that is sensible as it is.

        The problems that take any `model` have a `log_l2` for that. After `init_from`, x is what
        the earlier run made of it instead.
        """
        problem = self.problem
        if self.init_from or not problem.supports(RunCapability.ADDITIVE_MODEL):
            return problem
        return problem.model_copy(update={"params": problem.params | {"log_l2": "standard"}})

    @property
    def may_have_network(self) -> bool:
        """Whether curves are blended with a network wherever that helps."""
        can_train_it = self.algorithm.trains_blended_network and not self.privacy
        return self.problem.may_have_network and can_train_it

    @property
    def site_weights(self) -> Mapping[str, float]:
        """The factors on the nodes' usual weights. A node that is not named has 1."""
        return self.weighting if isinstance(self.weighting, dict) else {}

    @property
    def used_features(self) -> set[RunCapability]:
        """The features that the settings turn on, apart from those of how the agents mix."""
        features = self.algorithm.used_features | self.problem.used_features
        if self.data:
            features |= self.data.used_features
        if self.privacy:
            features.add(RunCapability.PRIVACY)
        if self.secure_aggregation:
            features.add(RunCapability.SECURE_AGGREGATION)
        if self.init_from:
            features.add(RunCapability.INIT_FROM)
        if self.true_hypergradient:
            features.add(RunCapability.TRUE_HYPERGRADIENT)
        if self.mixed_precision:
            features.add(RunCapability.MIXED_PRECISION)
        if self.dtype == "float64":
            features.add(RunCapability.DOUBLE_PRECISION)
        return features

    def holdout_fraction(self, of_validation_rows: bool, node: str = "") -> float:
        """Return the share that a node holds out of its validation rows, or its training rows."""
        if self.site_weights.get(node) == 0:  # Its rows must not steer the guard either.
            return 0.0
        if self.data and self.data.holdout_fraction is not None:
            return self.data.holdout_fraction
        if not (isinstance(self.data, TableData) or self.problem.needs_trusted_rows):
            return 0.0
        return 0.25 if of_validation_rows else 0.125

    @property
    def user_code(self) -> dict[str, tuple[str, str]]:
        """The key and the value of each setting that is a `file.py:name`, by its section."""
        named = {"problem": self.problem.code, "algorithm": ("algorithm.name", self.algorithm.name)}
        return {
            section: (key, reference)
            for section, (key, reference) in named.items()
            if ":" in reference
        }

    @property
    def silence_timeout(self) -> float:
        """The seconds after which a silent link is dropped, in time to notice an absence."""
        if not self.absence:
            return self.timeouts.silence
        return min(self.timeouts.silence, max(self.absence.after, SHORTEST_SILENCE))

    @property
    def rounds_between_checkpoints(self) -> int | None:
        """The rounds from one checkpoint to the next, or None if they are taken by time."""
        if self.checkpoint_every:
            return self.checkpoint_every
        if self.privacy and self.absence:
            # The rounds that a change of view undoes spend the budget twice, so they must be few.
            return math.ceil(self.algorithm.rounds / PRIVATE_CHECKPOINTS)
        return None

    @property
    def effective_max_lead(self) -> int:
        """The most rounds by which the launcher lets a node get ahead of the slowest."""
        return self.max_lead or self.eval_every


# A run is given as the path of its run file, or as that file's content.
RunSource = str | os.PathLike[str] | Mapping[str, Any]
