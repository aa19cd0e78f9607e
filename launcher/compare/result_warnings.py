"""This module finds the reasons why a comparison's results may mislead."""

from collections.abc import Iterator, Sequence

from dsbo_node.common.errors import suggest_choice
from dsbo_node.engine.evaluation.model_quality_warnings import diagnose_overfitting
from launcher.compare.method_results import MethodResult
from launcher.compare.settings import ComparisonSettings, CostLimit
from launcher.compare.trial import TrialOutcome

# A run's cost counts as equal to the limit if it is within this fraction of it.
COST_TOLERANCE = 0.05


def find_warnings(
    settings: ComparisonSettings, outcomes: Sequence[TrialOutcome], results: Sequence[MethodResult]
) -> Iterator[str]:
    """Yield warnings about the choice of candidates, about each method, and about the figures."""
    chosen_metrics = [result.outcomes[0].final_metrics for result in results]
    if settings.select.startswith("val_") and any(map(diagnose_overfitting, chosen_metrics)):
        yield (
            f"{settings.select} chose a candidate that overfits the validation rows; "
            "use select: holdout_loss"
        )
    for result in results:
        yield from _find_method_warnings(result, settings.equal)
    yield from _find_unknown_figures(settings.figures or [], outcomes)


def _find_method_warnings(result: MethodResult, limit: CostLimit | None) -> Iterator[str]:
    trial = result.first_trial
    method = f"{trial.method} in {trial.scenario}" if trial.scenario else trial.method
    if result.grid_advice:
        yield f"the best candidate of {method} is at the edge of its grid ({result.grid_advice})"
    if result.was_refused:
        yield f"{method} was refused: {result.cause}"
    if limit:
        spent = _find_cost_furthest_from_limit(result, limit)
        if abs(spent - limit.amount) > COST_TOLERANCE * limit.amount:
            yield (
                f"{method} spent {limit.format_amount(spent)} in one run, instead of "
                f"{limit.format_amount(limit.amount)}; compare its curves at equal cost, and not "
                "its last scores"
            )


def _find_cost_furthest_from_limit(result: MethodResult, limit: CostLimit) -> float:
    totals: list[float] = [
        outcome.history[-1][limit.cost] for outcome in result.finished_outcomes if outcome.history
    ]
    return max(totals, key=lambda total: abs(total - limit.amount), default=limit.amount)


def _find_unknown_figures(requested: list[str], outcomes: Sequence[TrialOutcome]) -> Iterator[str]:
    recorded = {name for outcome in outcomes for metrics in outcome.history for name in metrics}
    for metric in requested:
        if recorded and metric not in recorded:
            advice = suggest_choice(metric, sorted(recorded))
            yield f"figures: the runs have no metric '{metric}'; {advice}"
