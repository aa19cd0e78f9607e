"""This module suggests what to do with a run that has finished, as the terminal's last lines."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from dsbo_node.config.data import TableData
from dsbo_node.engine.evaluation.model_quality_warnings import find_leading_score
from dsbo_node.files.durable_storage import PRIVATE
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import SUSPECTS
from launcher.results.headline import LARGEST_STEADY_ERROR
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import LabelledLine, align_lines


def describe_next_steps(summary: SummaryFile, plan: Plan, path: Path) -> str:
    """List each purpose with the way to it. The commands name the run directory as `path`."""
    return align_lines("Next:", _suggest_next_steps(summary, plan, path))


def _suggest_next_steps(summary: SummaryFile, plan: Plan, path: Path) -> Iterator[LabelledLine]:
    if warnings := summary.get("warnings"):
        noun = "warning" if len(warnings) == 1 else "warnings"
        yield "before you rely on it", f"read the {noun}, above or in the report"
    data = plan.run.data
    if not isinstance(data, TableData):
        yield "to load the model", f"dsbo.Result({str(path)!r}), in Python"
        return
    options = " --node SITE" if plan.run.problem.has_site_effects else ""
    if data.task == "survival":
        options += " --at TIME"
    folder = shlex.quote(str(path))
    yield "to predict", f"dsbo predict {folder} NEW.csv{options} --out predictions.csv"
    if next(path.glob(f"nodes/*/{PRIVATE}/{SUSPECTS}"), None):
        yield "for wrong labels", f"see {path}/nodes/SITE/{PRIVATE}/{SUSPECTS}"
    if "cross_validation" in summary:
        return
    metrics = summary["metrics"]
    leading_name = find_leading_score(metrics) or ""
    can_cross_validate = not plan.run.find_obstacle_to_folds(by_site=False)
    if leading_name.startswith("val"):
        yield "for a fair score", "give test rows, or set data.holdout_fraction"
    elif metrics.get(f"{leading_name}_se", 0) > LARGEST_STEADY_ERROR and can_cross_validate:
        yield "for a surer score", "run it with --cross-validate 5"
