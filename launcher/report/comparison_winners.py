"""This module names the method that has won each scenario of a comparison, or those that tie.

All methods run with the same seeds, and a seed decides the splits. So two methods are compared by
the difference of their scores under each seed.
"""

from dataclasses import dataclass

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.config.early_stopping import EarlyStoppingSettings
from dsbo_node.summaries.paired_losses import PairedLosses, Verdict
from launcher.report.comparison_file import ComparisonFile, MethodResultRecord
from launcher.terminal.formatting import format_count, format_metric, format_name

# Scores that differ by less than this share of their size tie, however little the seeds vary.
NEGLIGIBLE_SHARE = 0.001


@dataclass(frozen=True)
class ScenarioOutcome:
    """This has the best method of a scenario, followed by any that tie with it, and says why.

    There is no winner if no method has finished every seed.
    """

    winners: list[str]
    text: str


def find_winners(comparison: ComparisonFile, scenario: str) -> ScenarioOutcome:
    """Rank the methods that have finished every seed, by the metric that chose their candidates."""
    settings = comparison["design"]
    metric, seeds = settings["select"], len(set(settings["seeds"]))
    rows = [row for row in comparison["rows"] if row["scenario"] == scenario]
    sign = EarlyStoppingSettings(metric=metric, patience=1).sign
    ranked = [row for row in rows if len(row["selecting_scores"]) == seeds]
    ranked.sort(key=lambda row: -sign * np.mean(row["selecting_scores"]))
    if not ranked:
        return ScenarioOutcome([], "No winner: no method has finished with every seed.")

    best, *others = ranked
    tied = [row for row in others if not _is_clearly_behind(row, best, sign, seeds)]
    score = f"{format_name(metric)} is {_format_mean(best, metric)}"
    if not others:
        text = f"Only {best['method']} has finished with every seed. Its {score}."
    elif tied:
        names = join_limited(row["method"] for row in tied)
        text = (
            f"Tie: {best['method']}, whose {score}, is not clearly ahead of {names} over "
            f"{format_count(seeds, 'seed')}."
        )
    else:
        text = (
            f"Winner: {best['method']}, whose {score}, against "
            f"{_format_mean(others[0], metric)} for {others[0]['method']}."
        )
        if seeds == 1:
            text += " One seed cannot show whether that is chance."
    return ScenarioOutcome([row["method"] for row in (best, *tied)], text)


def _is_clearly_behind(
    row: MethodResultRecord, best: MethodResultRecord, sign: int, seeds: int
) -> bool:
    losses = PairedLosses.of(
        -sign * np.array(best["selecting_scores"]), -sign * np.array(row["selecting_scores"])
    )
    margin = NEGLIGIBLE_SHARE * abs(losses.loss)
    if seeds == 1:
        return losses.gain > margin
    return losses.judge(margin) is Verdict.BETTER


def _format_mean(row: MethodResultRecord, metric: str) -> str:
    return format_metric(metric, float(np.mean(row["selecting_scores"])))
