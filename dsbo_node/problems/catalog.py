"""Builds the problem that a run file names."""

import inspect
from collections.abc import Callable

from pydantic import ValidationError, validate_call

from dsbo_node.config.document import describe_validation_error
from dsbo_node.config.problem import ProblemSettings
from dsbo_node.errors import SettingError, suggest
from dsbo_node.problems.data_cleaning import DataCleaning
from dsbo_node.problems.hyper_representation import HyperRepresentation
from dsbo_node.problems.l2_tuning import L2Tuning
from dsbo_node.problems.label_correction import LabelCorrection
from dsbo_node.problems.penalised_model import PenalisedModel
from dsbo_node.problems.problem import Problem, defines
from dsbo_node.problems.source_weighting import SourceWeighting
from dsbo_node.problems.user_code import import_class, user_code

BUILT_IN: dict[str, type[Problem]] = {
    "l2-tuning": L2Tuning,
    "label-correction": LabelCorrection,
    "source-weighting": SourceWeighting,
    "data-cleaning": DataCleaning,
    "hyper-representation": HyperRepresentation,
}


def build_problem(settings: ProblemSettings) -> Problem:
    if settings.pretrained and not settings.tunes_adapters:  # its embeddings are the features
        params = {
            name: value for name, value in settings.params.items() if name not in ("model", "lora")
        }
        settings = settings.model_copy(update={"params": params})
    kind = BUILT_IN.get(settings.name) or import_class(settings.name, Problem, "problem.name")
    if kind is L2Tuning and settings.params.get("model", "linear") != "linear":
        kind = PenalisedModel
    _check_names(kind, settings)
    if settings.is_built_in:
        return _with_checked_types(kind, settings)
    with user_code():
        problem = kind(**settings.params)
    for method in ("init", "upper", "lower"):
        if not defines(problem, method):
            raise SettingError("problem.name", f"{kind.__name__} lacks `{method}`; define it")
    return problem


def _check_names(kind: Callable[..., Problem], settings: ProblemSettings) -> None:
    signature = inspect.signature(kind)
    try:
        signature.bind_partial(**settings.params)
    except TypeError:
        unknown = next(name for name in settings.params if name not in signature.parameters)
        fix = suggest(unknown, signature.parameters) if signature.parameters else "remove it"
        raise SettingError(f"problem.params.{unknown}", f"unknown key; {fix}") from None
    try:
        signature.bind(**settings.params)
    except TypeError as error:
        raise SettingError("problem.params", f"{error}; add it") from None


def _with_checked_types(kind: type[Problem], settings: ProblemSettings) -> Problem:
    problem = kind.__new__(kind)
    try:
        validate_call(kind.__init__)(problem, **settings.params)
    except ValidationError as error:
        key, message = describe_validation_error(error.errors()[0])
        raise SettingError(f"problem.params.{key[0]}", message) from None
    return problem
