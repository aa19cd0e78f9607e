"""The catalog lists the built-in problems, and builds the problem that a run file names."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError, validate_call

from dsbo_node.common.errors import SettingError, suggest_choice
from dsbo_node.config.document import describe_validation_error
from dsbo_node.config.problem import ProblemSettings
from dsbo_node.problems.builtin.additive_tuning import AdditiveTuning
from dsbo_node.problems.builtin.data_cleaning import DataCleaning
from dsbo_node.problems.builtin.hyper_representation import HyperRepresentation
from dsbo_node.problems.builtin.l2_tuning import L2Tuning
from dsbo_node.problems.builtin.label_correction import LabelCorrection
from dsbo_node.problems.builtin.source_weighting import SourceWeighting
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.problem import Problem, defines
from dsbo_node.problems.user_code import import_class, user_code

BUILT_IN: dict[str, type[Problem]] = {
    "l2-tuning": L2Tuning,
    "label-correction": LabelCorrection,
    "source-weighting": SourceWeighting,
    "data-cleaning": DataCleaning,
    "hyper-representation": HyperRepresentation,
}


def build_problem(settings: ProblemSettings) -> Problem:
    """Return a built-in problem or the user's own, built with the run file's `problem.params`."""
    params = _select_constructor_params(settings)
    problem_class = _find_class(settings, params)
    _check_param_names(problem_class, params)
    if settings.is_built_in:
        return _build_with_validation(problem_class, params)
    with user_code():
        problem = problem_class(**params)
    for method in ("init", "upper", "lower"):
        if not defines(problem, method):
            message = f"{problem_class.__name__} lacks `{method}`; define it"
            raise SettingError("problem.name", message)
    return problem


def _select_constructor_params(settings: ProblemSettings) -> dict[str, Any]:
    """Leave out a frozen pretrained model. It only makes the features, for a linear model."""
    params = dict(settings.params)
    if settings.pretrained and not settings.tunes_adapters:
        params.pop("model", None)
        params.pop("lora", None)
    return params


def _find_class(settings: ProblemSettings, params: dict[str, Any]) -> type[Problem]:
    name = settings.name
    if name not in BUILT_IN:
        return import_class(name, Problem, "problem.name")
    if BUILT_IN[name] is L2Tuning and settings.has_basis:
        return AdditiveTuning
    if BUILT_IN[name] is L2Tuning and params.get("model", "linear") != "linear":
        return WeightDecayTuning
    return BUILT_IN[name]


def _check_param_names(constructor: Callable[..., Problem], params: dict[str, Any]) -> None:
    """Refuse a key that the constructor does not take, and a missing key that it needs."""
    signature = inspect.signature(constructor)
    try:
        signature.bind_partial(**params)
    except TypeError:
        unknown = next(name for name in params if name not in signature.parameters)
        fix = suggest_choice(unknown, signature.parameters) if signature.parameters else "remove it"
        raise SettingError(f"problem.params.{unknown}", f"unknown key; {fix}") from None
    try:
        signature.bind(**params)
    except TypeError as error:
        raise SettingError("problem.params", f"{error}; add it") from None


def _build_with_validation(problem_class: type[Problem], params: dict[str, Any]) -> Problem:
    """Build a problem, and let pydantic check the params against its constructor's annotations."""
    problem = problem_class.__new__(problem_class)
    try:
        validate_call(problem_class.__init__)(problem, **params)
    except ValidationError as error:
        key, message = describe_validation_error(error.errors()[0])
        raise SettingError(f"problem.params.{key[0]}", message) from None
    return problem
