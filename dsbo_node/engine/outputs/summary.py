"""These functions say in summary.json which model a run has left, and whether to believe it."""

from typing import Any

from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.data.input_spec import get_task
from dsbo_node.engine.evaluation.model_quality_warnings import diagnose_overfitting, diagnose_stall
from dsbo_node.engine.hooks.base import TrainingResult
from dsbo_node.engine.outputs.curve_summary import list_important_terms
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.trainer import Trainer
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem


def describe_model(setup: Setup, mean: BilevelIterate) -> dict[str, Any]:
    """Return the summary's entries about the model itself."""
    totals = setup.split_totals
    entries: dict[str, Any] = {
        "task": get_task(setup.input_spec),
        "rows": {"train": totals.train, "val": totals.val},
    }
    schema = setup.input_spec["schema"]
    if schema and schema.get("fields") and "indexed" not in schema:
        entries["columns"] = len(schema["fields"])
    classes = setup.input_spec["classes"]
    if classes and len(classes) == 2:
        entries["positive_class"] = classes[1]
    if isinstance(setup.problem, SupervisedProblem):
        entries |= setup.problem.findings(setup.x.views(mean.x[0]))
    if setup.run.problem.has_curves:
        entries["most_important"] = list_important_terms(setup, mean)
    return entries


def diagnose_model(
    trainer: Trainer, history: ViewHistory, result: TrainingResult
) -> list[RunWarning]:
    """Return the reasons not to believe the model of a finished run."""
    runner = trainer.runner
    problem, release = runner.setup.problem, runner.active_view.release
    empty_rounds = history.count_empty_rounds(runner.done)
    if empty_rounds == runner.done:
        message = "every device was away in every round, so nothing was learnt"
        return [RunWarning(WarningKind.ALWAYS_AWAY, message)]

    warnings = []
    if empty_rounds:
        message = (
            f"nothing was learnt in {empty_rounds:,} of {runner.done:,} rounds, in which all "
            "devices were away, or all that have validation rows"
        )
        warnings.append(RunWarning(WarningKind.EMPTY_ROUNDS, message))
    could_weigh_classes = isinstance(problem, SupervisedProblem) and not problem.loss.weights
    if trivial := release.explain_trivial_scores(result.metrics, could_weigh_classes):
        warnings.append(RunWarning(WarningKind.NO_BETTER_THAN_TRIVIAL, trivial))
    # After the last fit, the validation rows are training rows, and their loss tells nothing.
    if not runner.fits_validation_rows and (warning := _diagnose_fit(trainer, result)):
        warnings.append(warning)
    lines = result.metrics_by_round
    can_see_fall = 0 in lines and release.shares_exact_scores  # Noise may hide a fall.
    if can_see_fall and (stalled := diagnose_stall(lines[0], lines[max(lines)])):
        warnings.append(RunWarning(WarningKind.STALLED, stalled))
    return warnings


def _diagnose_fit(trainer: Trainer, result: TrainingResult) -> RunWarning | None:
    """Warn of overfitted validation rows, or else of the first thing that a hook has noticed."""
    if overfitted := diagnose_overfitting(result.metrics):
        return RunWarning(WarningKind.OVERFITTED_VALIDATION, overfitted)
    for hook in trainer.hooks:
        if warning := hook.diagnose(trainer.runner, result):
            return warning
    return None
