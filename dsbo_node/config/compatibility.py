"""One table says which features, methods and problems can be combined in a run.

A run is checked twice. `Run` checks the features that its settings show. `Plan` adds those that
say how the agents mix, most of which are known only once the graph is built.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from dsbo_node.common.errors import SettingError
from dsbo_node.config.algorithms import BUILT_IN_METHODS, AlgorithmSettings
from dsbo_node.config.problem import BUILT_IN_PROBLEMS, ProblemSettings
from dsbo_node.config.run_capabilities import RunCapability


@dataclass(frozen=True)
class Combination:
    """A combination is the features that a run uses, with the method and problem that meet them.

    A method or a problem that is None is not checked.
    """

    features: Set[RunCapability]
    method: AlgorithmSettings | None = None
    problem: ProblemSettings | None = None
    compression: str = ""  # Messages use this name.
    has_lossy_links: bool = False  # Only messages use this.


@dataclass(frozen=True)
class Conflict:
    """A conflict tells the user which setting breaks a rule, why, and how to mend it."""

    key: str
    message: str

    def as_error(self) -> SettingError:
        return SettingError(self.key, self.message, public=True)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A rule applies to the runs that use its `feature`. Its subclass says what it asks of them.

    The `message` is given for the setting `key`, and may have the fields of `_message_fields`.
    """

    feature: RunCapability
    key: str
    message: str

    def is_broken_by(self, combination: Combination) -> bool:
        raise NotImplementedError

    def conflict(self, combination: Combination) -> Conflict:
        fields = _message_fields(self.feature, combination)
        return Conflict(self.key, self.message.format_map(fields))


class MethodMustSupport(Rule):
    """The run's method must declare that it supports the feature."""

    def is_broken_by(self, combination: Combination) -> bool:
        method = combination.method
        return method is not None and not method.supports(self.feature)


class ProblemMustSupport(Rule):
    """The run's problem must declare that it supports the feature."""

    def is_broken_by(self, combination: Combination) -> bool:
        problem = combination.problem
        return problem is not None and not problem.supports(self.feature)


@dataclass(frozen=True, kw_only=True)
class Excludes(Rule):
    """The feature cannot be used together with the `other`."""

    other: RunCapability

    def is_broken_by(self, combination: Combination) -> bool:
        return self.other in combination.features


@dataclass(frozen=True, kw_only=True)
class Requires(Rule):
    """The feature cannot be used without the `other`."""

    other: RunCapability

    def is_broken_by(self, combination: Combination) -> bool:
        return self.other not in combination.features


def _privacy_excludes(other: RunCapability, what_and_fix: str) -> Excludes:
    message = f"it does not cover {what_and_fix}"
    return Excludes(feature=RunCapability.PRIVACY, other=other, key="privacy", message=message)


def _secure_aggregation_excludes(other: RunCapability, what_and_fix: str) -> Excludes:
    message = f"it does not cover {what_and_fix}, or turn this off"
    feature = RunCapability.SECURE_AGGREGATION
    return Excludes(feature=feature, other=other, key="secure_aggregation", message=message)


def _mixed_precision_excludes(other: RunCapability, what: str) -> Excludes:
    message = f"it does not work with {what}; remove it"
    feature = RunCapability.MIXED_PRECISION
    return Excludes(feature=feature, other=other, key="mixed_precision", message=message)


def _additive_model_excludes(other: RunCapability, key: str, message: str) -> Excludes:
    return Excludes(feature=RunCapability.ADDITIVE_MODEL, other=other, key=key, message=message)


# The user is told of the first rule that a run breaks.
RULES: tuple[Rule, ...] = (
    ProblemMustSupport(
        feature=RunCapability.SOURCES,
        key="data.source",
        message="only {fitting_problems} uses it; list it under ignore",
    ),
    ProblemMustSupport(
        feature=RunCapability.EVENT_RATES,
        key="data.task",
        message="{problem} has no model of counts or survival; use {fitting_problems}",
    ),
    ProblemMustSupport(
        feature=RunCapability.ADDITIVE_MODEL,
        key="problem.params",
        message="{problem} has no curves or site effects; use {fitting_problems}",
    ),
    Excludes(
        feature=RunCapability.SITE_EFFECTS,
        other=RunCapability.NETWORK_MODEL,
        key="problem.params.site_effects",
        message="only the models linear, additive and auto have them; remove it, or use one",
    ),
    Requires(
        feature=RunCapability.ADDITIVE_MODEL,
        other=RunCapability.TABLE,
        key="problem.params",
        message="curves and site effects need a table's columns; use data: {{name: table}}, "
        "or `model: linear` without site_effects",
    ),
    _additive_model_excludes(
        RunCapability.TEXT_OR_IMAGE_FILES,
        key="problem.params",
        message="curves and site effects need columns, not text or images; use a model such as "
        "hf:NAME, without site_effects",
    ),
    _additive_model_excludes(
        RunCapability.SPARSE_ROWS,
        key="data.sparse",
        message="curves and site effects need dense rows; remove it, or use `model: linear` "
        "without site_effects",
    ),
    _additive_model_excludes(
        RunCapability.UNSCALED_COLUMNS,
        key="data.standardize",
        message="curves and site effects need standardised columns; remove it",
    ),
    Excludes(
        feature=RunCapability.CONVOLUTIONAL_MODEL,
        other=RunCapability.SPARSE_ROWS,
        key="data.sparse",
        message="a cnn needs dense rows; remove it",
    ),
    Requires(
        feature=RunCapability.PRETRAINED_MODEL,
        other=RunCapability.TEXT_OR_IMAGE_FILES,
        key="problem.params.model",
        message="it reads text or images; name a column as data.text or data.image, "
        "or use data: {{name: images}}",
    ),
    Requires(
        feature=RunCapability.TEXT,
        other=RunCapability.PRETRAINED_MODEL,
        key="data.text",
        message="text needs a pretrained network; set problem.params.model to such as "
        "hf:sentence-transformers/all-MiniLM-L6-v2",
    ),
    _mixed_precision_excludes(RunCapability.DOUBLE_PRECISION, "dtype: float64"),
    _mixed_precision_excludes(RunCapability.ADDITIVE_MODEL, "curves or site effects"),
    _mixed_precision_excludes(RunCapability.SPARSE_ROWS, "sparse rows"),
    _mixed_precision_excludes(RunCapability.EVENT_RATES, "counts or survival"),
    _mixed_precision_excludes(RunCapability.TRUE_HYPERGRADIENT, "true_hypergradient"),
    _mixed_precision_excludes(RunCapability.PRIVACY, "privacy, whose bounds must hold exactly"),
    MethodMustSupport(
        feature=RunCapability.PRIVACY,
        key="privacy",
        message="it does not cover the method {method}; {method_fix}",
    ),
    ProblemMustSupport(
        feature=RunCapability.PRIVACY,
        key="privacy",
        message="it does not cover {problem}; use {fitting_problems}",
    ),
    _privacy_excludes(
        RunCapability.TEXT_OR_IMAGE_FILES, "text or image files; give a table of their features"
    ),
    _privacy_excludes(RunCapability.SPARSE_ROWS, "data.sparse; remove it"),
    _privacy_excludes(
        RunCapability.SPLIT_BY_TIME,
        "data.time, under which one row's time moves other rows to another split; remove it, and "
        "give the rows after fixed dates as `val` and `test` files",
    ),
    _privacy_excludes(
        RunCapability.INIT_FROM, "init_from, whose variables have read the rows already; remove it"
    ),
    _privacy_excludes(RunCapability.TRUE_HYPERGRADIENT, "true_hypergradient; turn it off"),
    _privacy_excludes(RunCapability.INDEPENDENT_BATCHES, "independent_batches; turn it off"),
    MethodMustSupport(
        feature=RunCapability.SECURE_AGGREGATION,
        key="secure_aggregation",
        message="it does not cover {method}, whose neighbours need each other's variables; "
        "use dsgda-local, or turn this off",
    ),
    _secure_aggregation_excludes(
        RunCapability.COMPRESSION, "compression, since masked numbers do not compress; remove that"
    ),
    _secure_aggregation_excludes(
        RunCapability.DIRECTED_OR_CHANGING_GRAPH,
        "a directed or changing graph, since the mean of all takes its place; use kind: complete",
    ),
    _secure_aggregation_excludes(
        RunCapability.LOSSY_LINKS,
        "a link's `loss`, since masks cancel only if all arrive; set it to 0",
    ),
    _secure_aggregation_excludes(
        RunCapability.AVAILABILITY_PATTERNS,
        "a device's `available`, which may leave fewer than three sites; plan absences with `away`",
    ),
    _secure_aggregation_excludes(
        RunCapability.SEVERAL_CONSENSUS_STEPS,
        "algorithm.consensus_steps, since one mean is exact already; remove that",
    ),
    MethodMustSupport(
        feature=RunCapability.DIRECTED_OR_CHANGING_GRAPH,
        key="algorithm.name",
        message="{method} needs one symmetric W, and this graph is directed or changes; "
        "{method_fix}",
    ),
    MethodMustSupport(
        feature=RunCapability.UNBALANCED_WEIGHTS,
        key="algorithm.name",
        message="{method} needs doubly stochastic weights, and this directed graph's are "
        "not{while_lossy}; {method_fix}",
    ),
    MethodMustSupport(
        feature=RunCapability.COMPRESSION,
        key="compression",
        message="{method} cannot compress what it sends; remove it",
    ),
    MethodMustSupport(
        feature=RunCapability.SPARSIFICATION,
        key="compression",
        message="{method} is unstable under {compression}; use 4-bit, or {fitting_methods}",
    ),
    Excludes(
        feature=RunCapability.DIRECTED_GRAPH,
        other=RunCapability.MEMBERSHIP_CHANGES,
        key="topology",
        message="a directed graph cannot go on without some of its nodes; remove `absence`, "
        "`away`, `available` and `views`, or use an undirected graph",
    ),
    MethodMustSupport(
        feature=RunCapability.MEMBERSHIP_CHANGES,
        key="algorithm.name",
        message="{method} cannot go on when nodes come or go; {method_fix}",
    ),
)

_METHOD_RULES = {rule.feature: rule for rule in RULES if isinstance(rule, MethodMustSupport)}


def find_conflict(combination: Combination) -> Conflict | None:
    """Return the conflict with the first rule that the combination breaks, if it breaks any."""
    for rule in RULES:
        if rule.feature in combination.features and rule.is_broken_by(combination):
            return rule.conflict(combination)
    return None


def describe_unsupported(method: AlgorithmSettings, feature: RunCapability) -> Conflict:
    """Return the conflict for a feature that a method's class turns out to lack, once loaded."""
    return _METHOD_RULES[feature].conflict(Combination({feature}, method))


def _message_fields(feature: RunCapability, combination: Combination) -> dict[str, str]:
    """Return the texts that the message of a rule about this feature may refer to."""
    fitting_problems = [
        name for name, problem in BUILT_IN_PROBLEMS.items() if feature in problem.supported_features
    ]
    fields = {
        "fitting_methods": _join_alternatives(_fitting_methods(combination.features)),
        "fitting_problems": _join_alternatives(fitting_problems),
        "compression": combination.compression,
        "while_lossy": " while it loses links" if combination.has_lossy_links else "",
    }
    if method := combination.method:
        fields["method"] = method.short_name
        fields["method_fix"] = method.fix_for(feature) or f"use {fields['fitting_methods']}"
    if combination.problem:
        fields["problem"] = combination.problem.name
    return fields


def _fitting_methods(features: Set[RunCapability]) -> list[str]:
    """Name the built-in methods that support all these features, and need no step sizes."""
    needed = features & _METHOD_RULES.keys()
    return [
        name
        for name, method in BUILT_IN_METHODS.items()
        if method.can_choose_steps and needed <= method.supported_features
    ]


def _join_alternatives(names: Sequence[str]) -> str:
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} or {names[-1]}"
