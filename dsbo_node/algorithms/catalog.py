"""Finds the method that a run file names."""

from dsbo_node.algorithms.algorithm import Algorithm, Context
from dsbo_node.algorithms.dsgda_fast import DsgdaFast
from dsbo_node.algorithms.dsgda_gt import DsgdaGt
from dsbo_node.config.algorithms import AlgorithmSettings

BUILT_IN: dict[str, type[Algorithm]] = {"dsgda-fast": DsgdaFast, "dsgda-gt": DsgdaGt}


def build_algorithm(settings: AlgorithmSettings, context: Context) -> Algorithm:
    return BUILT_IN[settings.name](context, settings)
