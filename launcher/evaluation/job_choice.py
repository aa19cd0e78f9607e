"""This module tells a node or the simulator whether its plan has other work than training."""

from typing import TYPE_CHECKING

from dsbo_node.planning.plan import Plan

if TYPE_CHECKING:
    from dsbo_node.engine.job import JobFactory


def choose_job(plan: Plan) -> "JobFactory | None":
    """Return what builds an evaluation's job, or None for a run that trains."""
    if not plan.is_evaluation:
        return None
    from launcher.evaluation.job import EvaluationJob  # This imports Arrow.

    return EvaluationJob
