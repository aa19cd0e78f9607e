"""This module compares a run with its baselines, to tell whether tuning and joining helped."""

import math
from dataclasses import dataclass
from enum import Enum

from dsbo_node.common.errors import DsboError
from dsbo_node.common.leading_scores import name_leading_scores
from dsbo_node.engine.evaluation.model_quality_warnings import STANDARD_ERRORS
from dsbo_node.files.durable_storage import read_json
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import NodeFolder, RunFolder
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.baselines.frozen_x import plan_with_x_frozen
from launcher.results.result import Result
from launcher.results.summary_file import SummaryFile, read_summary_file
from launcher.terminal.formatting import format_metric, format_name

# Only rows that neither model was fitted on are compared. The most telling score comes first.
_COMPARED_SCORES = (
    *name_leading_scores("test"),
    "test_balanced_accuracy",
    "test_auc",
    *name_leading_scores("holdout"),
    "holdout_loss",
    "holdout_balanced_accuracy",
    "holdout_auc",
)


class BaselineVerdict(Enum):
    """A verdict says whether a run beat a baseline. Its value is the answer that users read."""

    BETTER = "Yes"
    WITHIN_NOISE = "No clear difference"
    WORSE = "No, it did harm"
    UNKNOWN = "Unknown"


@dataclass(frozen=True)
class BaselineComparison:
    """This holds the scores of a run and of a baseline on the same rows.

    `baseline_description` ends the sentence "test accuracy is 83%, against 80% ...".
    """

    run_scores: Metrics
    baseline_scores: Metrics
    baseline_description: str

    @property
    def score_names(self) -> list[str]:
        """Return the scores that both models have. The first one decides the verdict."""
        shared = self.run_scores.keys() & self.baseline_scores.keys()
        return [name for name in _COMPARED_SCORES if name in shared]

    @property
    def verdict(self) -> BaselineVerdict:
        """Judge the gap in the first score against its standard error.

        The two errors are added as if they were independent. That is cautious, because both models
        are scored on the same rows.
        """
        if not self.score_names:
            return BaselineVerdict.UNKNOWN
        name = self.score_names[0]
        gain = self.run_scores[name] - self.baseline_scores[name]
        if name.endswith("loss"):
            gain = -gain
        standard_error = math.hypot(
            self.run_scores.get(f"{name}_se", math.inf),
            self.baseline_scores.get(f"{name}_se", math.inf),
        )
        if abs(gain) <= STANDARD_ERRORS * standard_error:
            return BaselineVerdict.WITHIN_NOISE
        return BaselineVerdict.BETTER if gain > 0 else BaselineVerdict.WORSE

    def describe(self) -> str:
        """Return the verdict and the scores that it rests on, without a full stop."""
        if not self.score_names:
            return f"{self.verdict.value}: there are no test or held-out rows to judge by"
        name = self.score_names[0]
        run_score = format_metric(name, self.run_scores[name])
        baseline_score = format_metric(name, self.baseline_scores[name])
        return (
            f"{self.verdict.value}: {format_name(name)} is {run_score}, "
            f"against {baseline_score} {self.baseline_description}"
        )


@dataclass(frozen=True)
class BaselineFailure:
    """This says why a site could not train its baseline."""

    cause: str


def find_frozen_x_run(folder: RunFolder, plan: Plan) -> Result | None:
    """Return the run's baseline with x frozen, if that has finished and still matches the run.

    The two no longer match if, for example, the run has since been given more rounds.
    """
    baseline_folder = folder.frozen.furthest()
    try:
        result = Result(baseline_folder.path)
        if result.summary.get("status") != "finished":
            return None
        expected_plan = plan_with_x_frozen(plan)
        stored_plan = Plan.read(baseline_folder.settings)
    except DsboError:  # Most often, the baseline was never run.
        return None
    if not expected_plan or stored_plan.difference_from(expected_plan, here="", there=""):
        return None
    return result


def compare_with_frozen_x(
    summary: SummaryFile, frozen_x_run: Result | None
) -> BaselineComparison | None:
    """Compare a finished run with its baseline with x frozen, if it has one."""
    if not frozen_x_run or summary.get("status") != "finished":
        return None
    return BaselineComparison(summary["metrics"], frozen_x_run.summary["metrics"], "with x frozen")


def compare_with_site_alone(
    summary: SummaryFile, site: NodeFolder
) -> BaselineComparison | BaselineFailure | None:
    """Compare the run's model with the one that a site has trained on its own rows.

    The answer is None if the site has not tried that since the run reached its last round.
    """
    alone = read_json(site.scores_alone)
    if not alone or alone["beside_round"] != summary.get("rounds"):
        return None
    if "error" in alone:
        return BaselineFailure(str(alone["error"]))
    return BaselineComparison(read_json(site.scores) or {}, alone["scores"], "alone")


def describe_baseline_comparisons(folder: RunFolder, plan: Plan) -> str:
    """Return a line with a question and its answer for each baseline that has been trained."""
    summary = read_summary_file(folder)
    lines = []
    if tuning := compare_with_frozen_x(summary, find_frozen_x_run(folder, plan)):
        lines.append(f"Did tuning help? {tuning.describe()}.")
    for name in folder.sites_here():
        joining = compare_with_site_alone(summary, folder.node(name))
        if isinstance(joining, BaselineComparison):
            lines.append(f"Did joining help {name}? {joining.describe()}.")
    return "\n".join(lines)
