"""The `algorithm` section has one class for each method, with its settings and its declaration.

A method's declaration is all that the rest of dsbo may know of it without importing torch. Ask
these classes about a method, and never test its name.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    PlainValidator,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from dsbo_node.common.errors import SettingError
from dsbo_node.config.class_references import names_a_class, resolve_class
from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.config.section import (
    BadKey,
    BatchSize,
    Count,
    NonNegative,
    Positive,
    SameAtAllNodes,
    Section,
    Whole,
    validate_by_name,
)

PRIVATE_LOCAL_STEPS = 10

_ANY_GRAPH = frozenset({RunCapability.DIRECTED_OR_CHANGING_GRAPH, RunCapability.UNBALANCED_WEIGHTS})
_BALANCED_GRAPHS = frozenset({RunCapability.DIRECTED_OR_CHANGING_GRAPH})
_ANY_COMPRESSION = frozenset({RunCapability.COMPRESSION, RunCapability.SPARSIFICATION})
# Exact diffusion needs one symmetric W. Under sparsification it would take a neighbour's old
# values for drift, and overshoot.
_EXACT_DIFFUSION = frozenset({RunCapability.COMPRESSION})

MovingAverageWeight = Annotated[Positive, Field(le=1)]


class AlgorithmSettings(Section):
    """These are the settings that every method takes, and the defaults of its declaration."""

    supported_features: ClassVar[frozenset[RunCapability]] = frozenset()
    can_choose_steps: ClassVar[bool] = False  # If so, a run file may leave the step sizes out.
    default_eval_every: ClassVar[int] = 50
    # These replace the defaults of other settings for a model with curves or site effects.
    additive_defaults: ClassVar[Mapping[str, int]] = {}
    trains_blended_network: ClassVar[bool] = False  # If not, `model: auto` has only its curves.

    name: str
    rounds: SameAtAllNodes[Count] = 1000
    batch_size: BatchSize = 128
    val_batch_size: BatchSize | None = None
    consensus_steps: Annotated[Count, Field(le=10_000)] = 1

    def supports(self, feature: RunCapability) -> bool:
        """Say whether the method supports the feature with these settings."""
        return feature in self.supported_features

    def fix_for(self, feature: RunCapability) -> str | None:
        """Say how the user can make this method support the feature, if there is a way."""
        return None

    @property
    def used_features(self) -> set[RunCapability]:
        """The features that these settings turn on."""
        return set()

    @property
    def short_name(self) -> str:
        """The method's name for messages, in which a user's class goes without its file."""
        return self.name.rpartition(":")[2]

    @property
    def batch_rows(self) -> dict[str, int | None]:
        """The number of rows in a batch of each split, where None stands for all rows."""
        sizes = {"train": self.batch_size, "val": self.val_batch_size or self.batch_size}
        return {split: None if size == "full" else size for split, size in sizes.items()}

    @property
    def measures_step_sizes(self) -> bool:
        """Whether the sites measure curvatures together, to choose the lower level's steps."""
        return self.can_choose_steps

    @property
    def given_alpha(self) -> float | None:
        """The penalty's weight α, if the method has one and the run file gives it."""
        return dict(self).get("alpha")

    @property
    def waits_for_stragglers(self) -> bool:
        """Whether a slow device takes all the steps of a round, while the others wait."""
        return True

    @property
    def private_steps(self) -> int:
        """The number of gradients in a round under `privacy`, which must know it in advance."""
        return 1

    @property
    def moves_x(self) -> bool:
        """Whether x is tuned. Every built-in method has a step `eta_x`, and 0 freezes x."""
        return dict(self).get("eta_x") != 0

    def with_x_frozen(self) -> Self:
        """Return the settings of the baseline that trains y and leaves x as it starts."""
        return self.model_copy(update={"eta_x": 0.0})


class DsgdaGtSettings(AlgorithmSettings):
    """`dsgda-gt` is the paper's method, which tracks gradients."""

    supported_features = (
        _ANY_GRAPH | _ANY_COMPRESSION | {RunCapability.MEMBERSHIP_CHANGES, RunCapability.PRIVACY}
    )
    can_choose_steps = True

    inner_steps: Count = 1
    alpha: Positive | None = None
    eta_x: NonNegative | None = None
    eta_y: Positive | None = None
    eta_z: Positive | None = None
    warm_start: Whole = 0
    schedule: Literal["constant", "theorem"] = "constant"
    independent_batches: bool = False

    @property
    def used_features(self) -> set[RunCapability]:
        return {RunCapability.INDEPENDENT_BATCHES} if self.independent_batches else set()

    @property
    def measures_step_sizes(self) -> bool:
        return self.eta_y is None and self.eta_z is None

    @property
    def private_steps(self) -> int:
        return self.inner_steps

    @model_validator(mode="after")
    def _check_constants_of_theorem(self) -> Self:
        for key in ("alpha", "eta_x", "eta_y", "eta_z"):
            if self.schedule == "theorem" and getattr(self, key) is None:
                raise BadKey(key, "missing; schedule: theorem multiplies the four constants given")
        return self


class DsgdaFastSettings(AlgorithmSettings):
    """`dsgda-fast` takes one preconditioned step with momentum in each round."""

    supported_features = _EXACT_DIFFUSION | {
        RunCapability.MEMBERSHIP_CHANGES,
        RunCapability.PRIVACY,
    }
    can_choose_steps = True

    alpha: Positive | None = None
    eta_x: NonNegative | None = None
    eta_z: Positive | None = None


class DsgdaLocalSettings(DsgdaFastSettings):
    """`dsgda-local` takes many local steps between two exchanges."""

    supported_features = (
        _BALANCED_GRAPHS
        | _ANY_COMPRESSION
        | {RunCapability.MEMBERSHIP_CHANGES, RunCapability.PRIVACY}
        | {RunCapability.SECURE_AGGREGATION}
    )
    default_eval_every = 5  # A round with local steps does the work of ten or more without.
    additive_defaults: ClassVar[Mapping[str, int]] = {"rounds": 50, "batch_size": 256}
    trains_blended_network = True

    rounds: SameAtAllNodes[Count] = 100
    local_steps: Annotated[Count, Field(le=100_000)] | None = None
    stragglers: Literal["fewer-steps", "wait"] = "fewer-steps"

    @property
    def waits_for_stragglers(self) -> bool:
        return self.stragglers == "wait"

    @property
    def private_steps(self) -> int:
        return self.local_steps or PRIVATE_LOCAL_STEPS


class SecondOrderSettings(AlgorithmSettings):
    """The second-order baselines must be given their step sizes."""

    eta_x: NonNegative
    eta_y: Positive


class DSobaSettings(SecondOrderSettings):
    """`d-soba` has a single loop. What it supports depends on its `correction`."""

    supported_features = _BALANCED_GRAPHS | _ANY_COMPRESSION

    eta_z: Positive | None = None
    theta: MovingAverageWeight = 0.2
    correction: Literal["none", "exact-diffusion", "tracking"] = "none"
    products: Literal["exact", "finite-differences"] = "exact"

    def supports(self, feature: RunCapability) -> bool:
        if self.correction == "exact-diffusion":
            return feature in _EXACT_DIFFUSION
        if self.correction == "tracking" and feature in _ANY_GRAPH:
            return True
        return super().supports(feature)

    def fix_for(self, feature: RunCapability) -> str | None:
        return "use correction: tracking" if feature in _ANY_GRAPH else None


class DoubleLoopSettings(SecondOrderSettings):
    """A double-loop method solves for y, and then a linear system, before each step of x."""

    eta_z: Positive | None = None
    inner_steps: Count = 2
    linear_steps: Count = 2


class MaDsboSettings(DoubleLoopSettings):
    """`ma-dsbo` moves x by a moving average of hypergradients."""

    supported_features = _BALANCED_GRAPHS | _ANY_COMPRESSION

    theta: MovingAverageWeight | None = None


class DsboJhipSettings(DoubleLoopSettings):
    """`dsbo-jhip` sends whole matrices, which it cannot compress."""

    supported_features = _BALANCED_GRAPHS


class GbdsboSettings(SecondOrderSettings):
    """`gbdsbo` sends whole Hessians, which it cannot compress, for a Neumann series."""

    supported_features = _BALANCED_GRAPHS

    curvature: Positive
    terms: Count = 10
    theta: MovingAverageWeight | None = None


class OwnAlgorithmSettings(AlgorithmSettings):
    """These settings name the user's own subclass of `Algorithm`, and give its `params`."""

    # The class supports changes of members only if it defines `change_view`. That is checked when
    # it is imported.
    supported_features = _ANY_GRAPH | _ANY_COMPRESSION | {RunCapability.MEMBERSHIP_CHANGES}

    name: Annotated[str, PlainValidator(resolve_class)]
    params: dict[str, JsonValue] = Field(default_factory=dict)

    def fix_for(self, feature: RunCapability) -> str | None:
        return "define `change_view`" if feature is RunCapability.MEMBERSHIP_CHANGES else None

    def with_x_frozen(self) -> Self:
        if "eta_x" not in self.params:
            raise SettingError(
                "algorithm.params", "a baseline freezes x by setting eta_x to 0; give an eta_x here"
            )
        return self.model_copy(update={"params": self.params | {"eta_x": 0.0}})


BUILT_IN_METHODS: dict[str, type[AlgorithmSettings]] = {
    "dsgda-local": DsgdaLocalSettings,
    "dsgda-fast": DsgdaFastSettings,
    "dsgda-gt": DsgdaGtSettings,
    "d-soba": DSobaSettings,
    "ma-dsbo": MaDsboSettings,
    "dsbo-jhip": DsboJhipSettings,
    "gbdsbo": GbdsboSettings,
}


def _validate_algorithm(value: Any, info: ValidationInfo) -> AlgorithmSettings:
    if isinstance(value, Mapping) and names_a_class(value.get("name")):
        return OwnAlgorithmSettings.model_validate(value, context=info.context)
    return validate_by_name(BUILT_IN_METHODS, value, info)


AnyAlgorithm = Annotated[AlgorithmSettings, PlainValidator(_validate_algorithm), SerializeAsAny()]
