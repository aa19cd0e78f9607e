"""This module compares a run with its baselines, to tell whether tuning and joining helped.

Both models are scored on the same unseen rows, and the verdict goes by the differences of their
losses, row by row. Every figure that is shown with a verdict comes from those same sums.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dsbo_node.common.errors import DsboError
from dsbo_node.files.durable_storage import read_json
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import NodeFolder, RunFolder
from dsbo_node.summaries.paired_losses import PairedLosses, Verdict
from launcher.baselines.frozen_x import plan_with_x_frozen
from launcher.results.result import Result
from launcher.results.summary_file import SummaryFile, read_summary_file
from launcher.terminal.formatting import format_count, format_number

# More rows always help a little, and with many rows any difference becomes certain. So it must also
# pass this share of the loss, which is about 1% of a root mean squared error.
SMALLEST_DIFFERENCE = 0.02

_ANSWERS = {
    Verdict.BETTER: "Yes",
    Verdict.WORSE: "No, it did harm",
    Verdict.NEGLIGIBLE: "No difference that matters",
    Verdict.UNCLEAR: "No clear difference",
}


def compute_margin(losses: PairedLosses) -> float:
    """Return the largest difference in mean loss that does not matter."""
    return SMALLEST_DIFFERENCE * abs(losses.reference_loss)


@dataclass(frozen=True)
class BaselineComparison:
    """This holds the losses of a run's model and of a baseline on the same rows.

    Attributes:
        losses: The sums, in which the baseline is the reference.
        loss_name: What users call the loss.
        baseline: The end of the sentence "log loss is 0.48, against 0.51 ...".
        folds: The number of folds, if the rows were scored by a cross-validation.
    """

    losses: PairedLosses
    loss_name: str
    baseline: str
    folds: int | None = None

    @property
    def can_judge(self) -> bool:
        """Whether there are rows enough for a standard error."""
        return self.losses.groups > 1

    @property
    def verdict(self) -> Verdict:
        if not self.can_judge:
            return Verdict.UNCLEAR
        return self.losses.judge(compute_margin(self.losses))

    def describe(self) -> str:
        """Return the verdict and the figures that it rests on, without a full stop."""
        if not self.can_judge:
            return "Unknown: there are too few test or held-out rows to judge by"
        losses = self.losses
        direction = "lower" if losses.gain > 0 else "higher"
        size, error = (format_number(each, 2) for each in (abs(losses.gain), losses.standard_error))
        return (
            f"{_ANSWERS[self.verdict]}: {self.loss_name} is {format_number(losses.loss, 4)}, "
            f"against {format_number(losses.reference_loss, 4)} {self.baseline} "
            f"({direction} by {size} ± {error}, on {format_count(losses.rows, 'row')})"
        )


@dataclass(frozen=True)
class BaselineFailure:
    """This says why a site could not train its baseline."""

    cause: str


def find_frozen_x_run(folder: RunFolder, plan: Plan) -> Result | None:
    """Return the run's baseline with x frozen, if that has finished and still matches the run.

    The two no longer match if, for example, the run has since been given more rounds. A baseline
    that was started by hand may have any fixed penalty.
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
    if not expected_plan:
        return None
    stored_plan = stored_plan.with_settings(problem=stored_plan.run.problem_without_tuning)
    return None if stored_plan.difference_from(expected_plan, here="", there="") else result


def compare_with_frozen_x(
    summary: SummaryFile, frozen_x_run: Result | None
) -> BaselineComparison | None:
    """Compare a finished run with its baseline with x frozen at all sites, if it has one."""
    if not frozen_x_run or summary.get("status") != "finished":
        return None
    record = frozen_x_run.summary.get("tuning")
    if not record or record["beside_round"] != summary["rounds"]:
        return None
    return _read_comparison(record, "without tuning")


def compare_site_with_frozen_x(
    at_all_sites: BaselineComparison, folder: RunFolder, name: str
) -> BaselineComparison | None:
    """Make the same comparison on one site's rows, if its private files are here."""
    record = read_json(folder.frozen.node(name).tuning)
    return replace(at_all_sites, losses=PairedLosses(**record["sums"])) if record else None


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
    return _read_comparison(alone, "alone") if "sums" in alone else None


def _read_comparison(record: Mapping[str, Any], baseline: str) -> BaselineComparison:
    losses = PairedLosses(**record["sums"])
    return BaselineComparison(losses, record["loss"], baseline, record.get("folds"))


def compare_with_sites_alone(folder: RunFolder) -> dict[str, BaselineComparison]:
    """Return the comparison of each site that has trained alone, and whose files are here."""
    summary = read_summary_file(folder.furthest())
    comparisons = {}
    for name in folder.sites_here():
        outcome = compare_with_site_alone(summary, folder.node(name))
        if isinstance(outcome, BaselineComparison):
            comparisons[name] = outcome
    return comparisons


def average_over_sites(by_site: Mapping[str, BaselineComparison]) -> BaselineComparison | None:
    """Return the comparison in which each site counts equally, if several can be judged."""
    judged = [comparison for comparison in by_site.values() if comparison.can_judge]
    if len(judged) < 2:
        return None
    first = judged[0]
    losses = PairedLosses.average([comparison.losses for comparison in judged])
    return replace(first, losses=losses, folds=None)


def describe_baseline_comparisons(folder: RunFolder, plan: Plan) -> str:
    """Return a line with a question and its answer for each baseline that has been trained."""
    lines = []
    if tuning := compare_with_frozen_x(read_summary_file(folder), find_frozen_x_run(folder, plan)):
        lines.append(f"Did tuning help? {tuning.describe()}.")
    by_site = compare_with_sites_alone(folder)
    if overall := average_over_sites(by_site):
        lines.append(f"Did joining help the average site? {overall.describe()}.")
    for name, joining in by_site.items():
        lines.append(f"Did joining help {name}? {joining.describe()}.")
    return "\n".join(lines)
