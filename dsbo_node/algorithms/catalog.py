"""Finds the method that a run file names."""

from types import SimpleNamespace

from dsbo_node.algorithms.algorithm import Algorithm
from dsbo_node.algorithms.d_soba import DSoba
from dsbo_node.algorithms.dsbo_jhip import DsboJhip
from dsbo_node.algorithms.dsgda_fast import DsgdaFast
from dsbo_node.algorithms.dsgda_gt import DsgdaGt
from dsbo_node.algorithms.gbdsbo import Gbdsbo
from dsbo_node.algorithms.ma_dsbo import MaDsbo
from dsbo_node.config.algorithms import AlgorithmSettings, OwnAlgorithmSettings
from dsbo_node.errors import SettingError, suggest
from dsbo_node.problems.user_code import import_class

BUILT_IN: dict[str, type[Algorithm]] = {
    "dsgda-fast": DsgdaFast,
    "dsgda-gt": DsgdaGt,
    "d-soba": DSoba,
    "ma-dsbo": MaDsbo,
    "dsbo-jhip": DsboJhip,
    "gbdsbo": Gbdsbo,
}


def find_algorithm(settings: AlgorithmSettings) -> tuple[type[Algorithm], object]:
    """The class, and what it gets as `settings`."""
    if not isinstance(settings, OwnAlgorithmSettings):
        return BUILT_IN[settings.name], settings
    kind = import_class(settings.name, Algorithm, "algorithm.name")
    for name in settings.params.keys() - kind.defaults.keys():
        fix = suggest(name, kind.defaults) if kind.defaults else "add it to the class's `defaults`"
        raise SettingError(f"algorithm.params.{name}", f"unknown key; {fix}")
    common = settings.model_dump(include={"rounds", "batch_size"})
    return kind, SimpleNamespace(**common | dict(kind.defaults) | settings.params)
