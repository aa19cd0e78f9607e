"""Finds the method that a run file names."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from dsbo_node.algorithms.base import Algorithm
from dsbo_node.algorithms.baselines.d_soba import DSoba
from dsbo_node.algorithms.baselines.dsbo_jhip import DsboJhip
from dsbo_node.algorithms.baselines.gbdsbo import Gbdsbo
from dsbo_node.algorithms.baselines.ma_dsbo import MaDsbo
from dsbo_node.algorithms.dsgda_fast import DsgdaFast
from dsbo_node.algorithms.dsgda_gt import DsgdaGt
from dsbo_node.algorithms.dsgda_local import DsgdaLocal
from dsbo_node.config.algorithms import AlgorithmSettings, OwnAlgorithmSettings
from dsbo_node.errors import SettingError, suggest
from dsbo_node.problems.user_code import import_class

BUILT_IN: dict[str, type[Algorithm[Any]]] = {
    "dsgda-local": DsgdaLocal,
    "dsgda-fast": DsgdaFast,
    "dsgda-gt": DsgdaGt,
    "d-soba": DSoba,
    "ma-dsbo": MaDsbo,
    "dsbo-jhip": DsboJhip,
    "gbdsbo": Gbdsbo,
}


@dataclass(frozen=True)
class Method:
    """An algorithm's class, and what it gets as `settings`."""

    kind: type[Algorithm[Any]]
    settings: object

    def require_change_of_view(self, name: str) -> None:
        if self.kind.change_view is Algorithm.change_view:
            is_own = self.kind not in BUILT_IN.values()
            fix = "define `change_view`" if is_own else "use dsgda-local, dsgda-fast or dsgda-gt"
            raise SettingError(
                "algorithm.name",
                f"{name.rpartition(':')[2]} cannot go on when nodes come or go; {fix}",
                public=True,
            )


def find_algorithm(settings: AlgorithmSettings) -> Method:
    if not isinstance(settings, OwnAlgorithmSettings):
        return Method(BUILT_IN[settings.name], settings)
    kind = import_class(settings.name, Algorithm, "algorithm.name")
    if unknown := sorted(settings.params.keys() - kind.defaults.keys()):
        name = unknown[0]
        fix = suggest(name, kind.defaults) if kind.defaults else "add it to the class's `defaults`"
        raise SettingError(f"algorithm.params.{name}", f"unknown key; {fix}", public=True)
    common = settings.model_dump(include={"rounds", "batch_size", "val_batch_size"})
    return Method(kind, SimpleNamespace(**common | dict(kind.defaults) | settings.params))
