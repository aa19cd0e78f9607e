"""This module turns the sites' predictions into sums, and the pooled sums into results.

Every process goes through the same merges, even if it holds no site that may send any. A site's
own results come from the same code, with a `merge` that sends nothing.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dsbo_node.data.input_spec import get_target_scaling
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.overlap_detection import MIN_SHARED_FRACTION
from dsbo_node.engine.evaluation.classifier_outputs import compute_margins
from dsbo_node.engine.evaluation.concordance import SurvivalHistogramBuilder
from dsbo_node.engine.evaluation.prediction_checks import check_pooled_predictions
from dsbo_node.engine.evaluation.prediction_sums import sum_deviances, sum_predictions
from dsbo_node.engine.evaluation.ranking import ScoreHistogramBuilder
from dsbo_node.engine.evaluation.row_predictions import RowPredictions
from dsbo_node.run_directory.layout import CLASSIFICATION
from dsbo_node.summaries.auc_errors import describe_auc_error
from dsbo_node.summaries.base import MergeFunction, join_all, merge_alone
from dsbo_node.summaries.paired_losses import PairedLosses
from dsbo_node.summaries.rows import SmallSplitCounts
from dsbo_node.summaries.scores import ScoreHistogram, Scores, SplitScores, add_prefix
from dsbo_node.summaries.stored_models import PairedMetrics, ScoredRowCounts
from launcher.evaluation.auc import SiteRanking, refine_auc
from launcher.evaluation.labelled_file import ModelOutputs
from launcher.evaluation.row_metrics import LOSS_BY_TASK, RowValues, compute_row_values
from launcher.evaluation.site_rows import ScoredSite
from launcher.evaluation.stored_model import StoredModel
from launcher.evaluation.summary_file import (
    ComparisonRecord,
    DifferenceRecord,
    EvaluationScores,
    ModelRecord,
    RowsRecord,
)


class ScorePool:
    """A pool scores the models on the rows of all sites that may send sums of them.

    A site needs `min_rows` for that, unless masks hide its rows among enough others.

    Attributes:
        counts: The counts of all sites, which are agreed when the pool is created.
    """

    def __init__(
        self,
        models: Sequence[StoredModel],
        sites: Sequence[ScoredSite],
        *,
        min_rows: int = NO_MINIMUM,
        merge: MergeFunction = merge_alone,
    ) -> None:
        self._models = models
        sizes = merge(SmallSplitCounts.of([site.counts.scored for site in sites], min_rows))
        needed = NO_MINIMUM if sizes.are_hidden_in_total(min_rows) else min_rows
        self._sites = [site for site in sites if site.counts.scored >= needed]
        self._min_rows = min_rows
        self._merge = merge
        self.counts = merge(join_all(site.counts.withhold_if_few(needed) for site in sites))

    def compute_scores(self, target: str | None) -> EvaluationScores:
        """Agree on all results. Some site must have rows to score."""
        counts = self.counts
        records, values = [], []
        for number in range(len(self._models)):
            record, by_site, groups = self._score_model(number)
            records.append(record)
            values.append(by_site)
        scores = EvaluationScores(
            task=self._models[0].task,
            target=target,
            sites=counts.sites,
            rows=RowsRecord(
                scored=counts.scored,
                groups=groups,
                withheld=counts.withheld,
                unlabelled=counts.unlabelled,
                fitted_left_out=counts.fitted_left_out,
            ),
            models=records,
        )
        if len(values) == 2:
            scores["comparison"] = self._compare(*values)
        return scores

    def _score_model(self, number: int) -> tuple[ModelRecord, list[RowValues], int]:
        """Return a model's results, each site's values by row, and the number of groups."""
        model = self._models[number]
        by_site = [site.by_model[number] for site in self._sites]
        own_sums = [_sum_scores(model, rows, self._min_rows) for rows in by_site]
        sums = self._merge(join_all([SplitScores(), *own_sums]))
        metrics = sums.metrics()
        values = [compute_row_values(model, rows, sums) for rows in by_site]
        if sums.ranking and "auc" in metrics:
            rankings = list(map(_describe_ranking, by_site, own_sums))
            auc = refine_auc(rankings, sums.ranking, self._merge)
            metrics |= auc.metrics
            for own, row_values in zip(values, auc.row_values, strict=True):
                own["auc"] = row_values

        predictions = [
            RowPredictions.from_outputs(rows.outputs, rows.targets, model.input_spec)
            for rows in by_site
        ]
        files = check_pooled_predictions(
            [each for each in predictions if each],
            model.input_spec,
            "test",
            min_rows=self._min_rows,
            merge=self._merge,
        )
        if CLASSIFICATION in files:
            metrics |= _compute_f1_scores(files[CLASSIFICATION]["confusion"])

        zeros = [{name: np.zeros_like(each) for name, each in own.items()} for own in values]
        means = self._pair(values, zeros)
        groups = means[LOSS_BY_TASK[model.task]].groups
        metrics = _add_row_means(metrics, means, sums.ranking, groups < self.counts.scored)
        if self.counts.withheld:
            metrics["rows_withheld"] = self.counts.withheld
        record = ModelRecord(
            name=model.name,
            checksum=model.checksum,
            classes=model.classes,
            metrics=add_prefix("test", _keep_finite(metrics)),
            fitted_rows=self.counts.fitted[number],
            possibly_fitted_rows=self.counts.possibly_fitted[number],
            was_private=model.common.run.privacy is not None,
            predictions=dict(files),
        )
        if model.common.run.problem.has_site_effects:
            record["sites_with_effects"] = self.counts.sites_with_effects[number]
        return record, values, groups

    def _compare(self, first: list[RowValues], second: list[RowValues]) -> ComparisonRecord:
        paired = self._pair(second, first)
        loss = LOSS_BY_TASK[self._models[0].task]
        return ComparisonRecord(
            loss=f"test_{loss}",
            verdict=paired[loss].judge().value if _is_fair(self.counts) else None,
            differences={
                f"test_{name}": _describe_difference(each) for name, each in paired.items()
            },
        )

    def _pair(
        self, values: Iterable[RowValues], references: Iterable[RowValues]
    ) -> dict[str, PairedLosses]:
        """Agree on the sums of two values for each row, for each metric that has both."""
        total = PairedMetrics({})
        for site, own, reference in zip(self._sites, values, references, strict=True):
            by_name = {
                name: PairedLosses.of(own[name], reference[name], site.groups)
                for name in own
                if name in reference
            }
            total = total.join(PairedMetrics(by_name))
        return self._merge(total).by_name


def _sum_scores(model: StoredModel, rows: ModelOutputs, min_rows: int) -> SplitScores:
    """Return the sums that a run would send of these rows, if they were a site's test rows."""
    outputs, targets, rates = rows.outputs, rows.targets, model.common.rates
    one_site = slice(0, 1)
    if rates and rates.task == "survival":
        risks = SurvivalHistogramBuilder(rates, min_rows)
        risks.add(one_site, outputs, targets)
        return SplitScores(rows=len(targets), survival=risks.build())
    if rates:
        return SplitScores(rows=len(targets), deviance=sum_deviances(outputs, targets, rates))
    classifies = model.task == "classification"
    ranking = ScoreHistogramBuilder(min_rows)
    if classifies:
        ranking.add(one_site, outputs, targets)
    _, scale = get_target_scaling(model.input_spec)
    sums = sum_predictions(outputs, targets, classifies, scale)
    return replace(sums, rows=len(targets), ranking=ranking.build())


def _describe_ranking(rows: ModelOutputs, sums: SplitScores) -> SiteRanking:
    assert sums.ranking
    margins = compute_margins(rows.outputs).numpy()
    return SiteRanking(margins, rows.targets.numpy() > 0, sums.ranking)


def _compute_f1_scores(confusion: list[list[int]]) -> Scores:
    """Return the second class's scores if there are two, and else the classes' mean F1."""
    counts = np.array(confusion, dtype=np.float64)
    correct, observed, predicted = counts.diagonal(), counts.sum(1), counts.sum(0)
    with np.errstate(invalid="ignore"):  # A score without any rows is NaN, and is left out.
        f1_scores = 2 * correct / (observed + predicted)
        if len(counts) > 2:
            return {"macro_f1": float(np.nanmean(f1_scores))}
        return {
            "specificity": float(correct[0] / observed[0]),
            "precision": float(correct[1] / predicted[1]),
            "f1": float(f1_scores[1]),
        }


def _add_row_means(
    metrics: Scores,
    means: dict[str, PairedLosses],
    ranking: ScoreHistogram | None,
    has_groups: bool,
) -> Scores:
    """Add the metrics that are means over rows, with errors that count each group of rows once.

    The errors in `metrics` take all rows to be independent, so groups replace or remove them.
    """
    found: Scores = {}
    for name, sums in means.items():
        found |= {name: sums.loss, f"{name}_se": sums.standard_error}
    if not has_groups:
        return found | metrics
    found |= {
        name: value
        for name, value in metrics.items()
        if not name.endswith(("_se", "_low", "_high"))
    }
    if ranking and metrics.get("auc_se") and math.isfinite(found["auc_se"]):
        design_effect = max(found["auc_se"] / metrics["auc_se"], 1) ** 2
        by_class = np.array([ranking.negative, ranking.positive], dtype=np.float64)
        found |= describe_auc_error(found["auc"], by_class[0], by_class[1], design_effect)
    return found


def _keep_finite(metrics: Scores) -> Scores:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _is_fair(counts: ScoredRowCounts) -> bool:
    """Say whether both models are new to nearly all rows. Public tables often repeat a few."""
    return max(*counts.fitted, *counts.possibly_fitted) <= MIN_SHARED_FRACTION * counts.scored


def _describe_difference(paired: PairedLosses) -> DifferenceRecord:
    record = DifferenceRecord(difference=paired.loss - paired.reference_loss)
    if math.isfinite(paired.standard_error):
        lowest_gain, highest_gain = paired.interval
        record |= {"se": paired.standard_error, "low": -highest_gain, "high": -lowest_gain}
    return record
