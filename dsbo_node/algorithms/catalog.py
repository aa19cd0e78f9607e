"""This module finds the method that a run file names."""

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
from dsbo_node.common.errors import SettingError, suggest_choice
from dsbo_node.config.algorithms import AlgorithmSettings, OwnAlgorithmSettings
from dsbo_node.config.compatibility import describe_unsupported
from dsbo_node.config.run_capabilities import RunCapability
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
    """A method is an algorithm's class, with what that gets as `settings`."""

    kind: type[Algorithm[Any]]
    settings: object
    section: AlgorithmSettings  # This is the run file's, which a user's class does not get.

    def require_change_of_view(self) -> None:
        """Refuse a class without `change_view`, which is how a user's class declares support."""
        if self.kind.change_view is Algorithm.change_view:
            raise describe_unsupported(self.section, RunCapability.MEMBERSHIP_CHANGES).as_error()


def find_algorithm(settings: AlgorithmSettings) -> Method:
    """Return the built-in method that the settings name, or import the user's own class."""
    if not isinstance(settings, OwnAlgorithmSettings):
        return Method(BUILT_IN[settings.name], settings=settings, section=settings)
    kind = import_class(settings.name, Algorithm, "algorithm.name")
    if unknown := sorted(settings.params.keys() - kind.defaults.keys()):
        name = unknown[0]
        if kind.defaults:
            fix = suggest_choice(name, kind.defaults)
        else:
            fix = "add it to the class's `defaults`"
        raise SettingError(f"algorithm.params.{name}", f"unknown key; {fix}", public=True)
    common = settings.model_dump(include={"rounds", "batch_size", "val_batch_size"})
    own_settings = SimpleNamespace(**common | dict(kind.defaults) | settings.params)
    return Method(kind, settings=own_settings, section=settings)
