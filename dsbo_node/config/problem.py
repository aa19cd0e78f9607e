"""The `problem` section names a problem, and each problem has a declaration here.

A declaration is all that the rest of dsbo may know of a problem without importing torch. Ask it
about a problem, and never test the problem's name.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, PlainValidator, ValidationInfo, field_validator

from dsbo_node.common.errors import suggest_choice
from dsbo_node.config.class_references import names_a_class, resolve_class
from dsbo_node.config.paths import resolve_path, with_folder_of
from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.config.section import BadKey, Section

MODELS_WITH_CURVES = ("additive", "auto")
PRETRAINED = "hf:"  # This starts the name of a model from Hugging Face.


@dataclass(frozen=True, kw_only=True)
class ProblemDeclaration:
    """A declaration says what a problem supports, and what it needs of the rows."""

    supported_features: frozenset[RunCapability] = frozenset()
    # Such a problem suspects its training rows, and so is guided only by validation rows that the
    # user vouches for.
    needs_trusted_rows: bool = False
    # Its model is fitted on the labels as they are, and x does not choose among the rows.
    allows_intervals: bool = False
    meaning_of_x: str | None = None  # completes a report's sentence "Tuning learns ..."


# The problems that take a `model` have these in common.
_WITH_ANY_MODEL = frozenset({RunCapability.PRIVACY, RunCapability.ADDITIVE_MODEL})

BUILT_IN_PROBLEMS = {
    "l2-tuning": ProblemDeclaration(
        supported_features=_WITH_ANY_MODEL | {RunCapability.EVENT_RATES},
        allows_intervals=True,
        meaning_of_x="how strongly to hold its weights back",
    ),
    "label-correction": ProblemDeclaration(
        supported_features=_WITH_ANY_MODEL,
        needs_trusted_rows=True,
        meaning_of_x="how each site's labels go wrong",
    ),
    "source-weighting": ProblemDeclaration(
        supported_features=_WITH_ANY_MODEL | {RunCapability.EVENT_RATES, RunCapability.SOURCES},
        needs_trusted_rows=True,
        meaning_of_x="how much each source should count",
    ),
    "data-cleaning": ProblemDeclaration(meaning_of_x="how much each training row should count"),
    "hyper-representation": ProblemDeclaration(
        supported_features=frozenset({RunCapability.EVENT_RATES}),
        meaning_of_x="the features that it reads",
    ),
}
# Whether `privacy` covers the variables and rows of the user's class is checked at set-up.
OWN_PROBLEM = ProblemDeclaration(supported_features=frozenset({RunCapability.PRIVACY}))


def _validate_problem_name(name: Any, info: ValidationInfo) -> str:
    if isinstance(name, str) and name in BUILT_IN_PROBLEMS:
        return str(name)
    if not names_a_class(name):
        fix = suggest_choice(str(name), [*BUILT_IN_PROBLEMS, "file.py:Class"])
        raise ValueError(f"unknown problem '{name}'; {fix}")
    return resolve_class(name, info)


def _names_a_file(model: Any) -> bool:
    return isinstance(model, str) and ".py" in model and not model.startswith(PRETRAINED)


def _resolve_pretrained(model: str, info: ValidationInfo) -> str:
    """Make `hf:FOLDER` absolute. A name that is no folder is the hub's, and stays as it is."""
    name = model.removeprefix(PRETRAINED)
    if not name:
        raise BadKey("model", f"missing a name or a folder after '{PRETRAINED}'; add it")
    folder = resolve_path(with_folder_of(model, name), info)
    return f"{PRETRAINED}{folder}" if folder.is_dir() else model


class ProblemSettings(Section):
    """These settings name a built-in problem or the user's class, and give its `params`."""

    name: Annotated[str, PlainValidator(_validate_problem_name)]
    params: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("params", mode="before")
    @classmethod
    def _resolve_model(cls, params: Any, info: ValidationInfo) -> Any:
        """Make the path in a built-in problem's `model` absolute, if it has one."""
        if info.data.get("name") not in BUILT_IN_PROBLEMS or not isinstance(params, dict):
            return params
        model: Any = params.get("model")
        if isinstance(model, str) and model.startswith(PRETRAINED):
            return params | {"model": _resolve_pretrained(model, info)}
        if not _names_a_file(model):
            return params
        try:
            return params | {"model": resolve_class(model, info)}
        except ValueError:
            raise BadKey("model", f"'{model}' is not of the form file.py:function") from None

    @field_validator("params")
    @classmethod
    def _check_site_effects(cls, params: dict[str, JsonValue], info: ValidationInfo) -> Any:
        is_built_in = info.data.get("name") in BUILT_IN_PROBLEMS
        if is_built_in and not isinstance(params.get("site_effects", False), bool):
            raise BadKey("site_effects", "expected true or false")
        return params

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN_PROBLEMS

    @property
    def declaration(self) -> ProblemDeclaration:
        return BUILT_IN_PROBLEMS.get(self.name, OWN_PROBLEM)

    def supports(self, feature: RunCapability) -> bool:
        return feature in self.declaration.supported_features

    @property
    def needs_trusted_rows(self) -> bool:
        return self.declaration.needs_trusted_rows

    @property
    def used_features(self) -> set[RunCapability]:
        """The features that these settings turn on."""
        features = set()
        if self.network == "cnn":
            features.add(RunCapability.CONVOLUTIONAL_MODEL)
        if self.has_basis:
            features.add(RunCapability.ADDITIVE_MODEL)
        if self.has_site_effects:
            features.add(RunCapability.SITE_EFFECTS)
        if self.network not in (None, "linear", *MODELS_WITH_CURVES):
            features.add(RunCapability.NETWORK_MODEL)
        if self.pretrained:
            features.add(RunCapability.PRETRAINED_MODEL)
        return features

    @property
    def code(self) -> tuple[str, str]:
        """The key and the value that may name the user's code: a class, or a model's function."""
        model = self.params.get("model")
        if self.is_built_in and _names_a_file(model):
            return "problem.params.model", str(model)
        return "problem.name", self.name

    @property
    def names_code(self) -> bool:
        """Whether `code` refers to a file of the user's."""
        _, reference = self.code
        return ":" in reference

    def with_code(self, reference: str) -> Self:
        """Return these settings with another `file.py:name` in the place of `code`."""
        key, _ = self.code
        if key == "problem.name":
            return self.model_copy(update={"name": reference})
        return self.model_copy(update={"params": self.params | {"model": reference}})

    @property
    def network(self) -> JsonValue:
        """The kind of model that a built-in problem was asked for, if any."""
        if not self.is_built_in:
            return None
        return self.params.get("model", self.params.get("backbone"))

    @property
    def is_linear(self) -> bool:
        """Whether a built-in problem's model is one weight for each feature or embedding."""
        if not self.is_built_in or self.name == "hyper-representation":
            return False
        return self.network in (None, "linear") or bool(self.pretrained and not self.tunes_adapters)

    @property
    def has_curves(self) -> bool:
        """Whether the model has a curve for each column."""
        return self.network in MODELS_WITH_CURVES

    @property
    def may_have_network(self) -> bool:
        """Whether the model asks for a network beside its curves; see `Run.may_have_network`."""
        return self.network == "auto"

    @property
    def may_have_intervals(self) -> bool:
        """Whether the model has coefficients or curves for which intervals would hold."""
        is_readable = self.network in (None, "linear", *MODELS_WITH_CURVES)
        return self.declaration.allows_intervals and is_readable

    @property
    def has_site_effects(self) -> bool:
        return self.is_built_in and self.params.get("site_effects") is True

    @property
    def has_basis(self) -> bool:
        """Whether the model is an `AdditiveModel`, as a linear one with site effects also is."""
        return self.has_curves or self.has_site_effects

    @property
    def pretrained(self) -> str | None:
        """The NAME in `model: hf:NAME`, if the model is a pretrained network."""
        name = str(self.network)
        return name.removeprefix(PRETRAINED) if name.startswith(PRETRAINED) else None

    def with_commit(self, commit: str) -> Self:
        """Return these settings with the model of the Hugging Face Hub pinned to a commit."""
        name = (self.pretrained or "").partition("@")[0]
        return self.model_copy(
            update={"params": self.params | {"model": f"{PRETRAINED}{name}@{commit}"}}
        )

    @property
    def tunes_adapters(self) -> bool:
        """Whether the pretrained network gets LoRA adapters, in place of embedding rows once."""
        return bool(self.pretrained) and self.params.get("lora") is not None

    @property
    def takes_sparse_rows(self) -> bool:
        """Whether `sparse: auto` may choose sparse rows. The user's code is promised dense ones."""
        return self.is_built_in and self.network in (None, "linear", "mlp") and not self.has_basis
