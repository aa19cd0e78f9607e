"""A small site has too few unseen rows for a verdict, so it is compared in folds instead.

In each fold of a cross-validation, both the joint model and the site's own are fitted without the
fold's rows, and then scored on them. So every row of the site is scored once, and none was seen.
"""

from dataclasses import replace

from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.paired_losses import PairedLosses
from launcher.baselines.baseline_comparison import compute_margin
from launcher.cross_validation.fold_plans import FoldRun, plan_folds
from launcher.results.result import Result

FOLDS = 5
# So many unseen rows can tell whether two similar models differ by an amount that matters.
ENOUGH_ROWS = 1000
# Fewer rows decide only at this level, so that looking twice adds almost no wrong verdicts.
CONFIDENCE_OF_FIRST_LOOK = 0.999


def needs_more_rows(losses: PairedLosses) -> bool:
    """Say whether the run's own unseen rows are few, and leave a site's verdict in doubt."""
    if losses.groups <= 1:
        return True
    low, high = losses.compute_interval(CONFIDENCE_OF_FIRST_LOOK)
    margin = compute_margin(losses)
    return losses.rows < ENOUGH_ROWS and low <= margin and high >= -margin


def can_cross_fit(plan: Plan) -> bool:
    """Say whether folds would be allowed, and would stand for the run.

    Folds by time learn from far fewer rows. Where labels are in doubt, most rows cannot be scored.
    """
    run = plan.run
    if run.fold or len(plan.graph) == 1 or run.find_obstacle_to_folds(by_site=False):
        return False
    return not getattr(run.data, "time", None) and not run.problem.needs_trusted_rows


def has_finished(fold: FoldRun) -> bool:
    """Say whether a fold has finished. A site that is not the first has only its own copy."""
    return replace(fold, folder=fold.folder.furthest()).has_finished


def choose_folds(plan: Plan, folder: RunFolder) -> list[FoldRun]:
    """Return the folds of the run's own cross-validation, or else those of the baselines.

    The latter may not have been run yet.
    """
    if not can_cross_fit(plan):
        return []
    result = Result(folder.furthest().path)
    done = result.summary.get("cross_validation")
    if done and done["by"] == "rows":
        return plan_folds(plan, len(done["folds"]), folder, result.classes)
    return plan_folds(plan, FOLDS, folder.baselines, result.classes)
