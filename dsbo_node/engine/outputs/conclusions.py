"""What the summary says of the model that a run leaves: which it is, and whether to believe it."""

from collections.abc import Mapping
from typing import Any

from dsbo_node import doubts
from dsbo_node.engine.evaluation.guard import late_round
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.start.setup import Point
from dsbo_node.engine.views.attendance import Attendance
from dsbo_node.history import Metrics
from dsbo_node.problems.supervised import Supervised
from dsbo_node.run_warnings import RunWarning, WarningKind


def conclude(
    runner: RoundRunner,
    attendance: Attendance,
    mean: Point,
    lines: Mapping[int, Metrics],
) -> dict[str, Any]:
    """Keys for summary.json. `lines` are those of metrics.jsonl, by round."""
    setup, kept = runner.stage.setup, lines.get(runner.kept["round"], runner.kept)
    found: dict[str, Any] = {
        "metrics": kept,
        "members": attendance.members,
        "views": attendance.views,
    }
    match setup.description["classes"]:
        case [_, positive]:
            found["positive_class"] = positive
    if isinstance(setup.problem, Supervised):
        found |= setup.problem.findings(setup.x.views(mean.x[0]))
    if runner.guard:
        held = runner.guard.state.x_held_from
        found |= {"best_round": kept["round"], "x_held_from": None if held == runner.done else held}
    return found


def warnings_about_model(
    runner: RoundRunner, attendance: Attendance, lines: Mapping[int, Metrics]
) -> list[RunWarning]:
    """Return the reasons not to believe the model of a finished run."""
    setup, kept = runner.stage.setup, lines.get(runner.kept["round"], runner.kept)
    if attendance.empty_rounds(runner.done) == runner.done:
        message = "every device was away in every round, so nothing was learnt"
        return [RunWarning(WarningKind.ALWAYS_AWAY, message)]
    found = [_of_absence(runner, attendance)]
    could_weigh = isinstance(setup.problem, Supervised) and not setup.problem.task.weights
    release = runner.stage.release
    if trivial := release.explain_trivial_scores(kept, could_weigh):
        found.append(RunWarning(WarningKind.NO_BETTER_THAN_TRIVIAL, trivial))
    if not runner.fits_validation_rows:
        if overfitted := doubts.overfitted_validation(kept):
            found.append(RunWarning(WarningKind.OVERFITTED_VALIDATION, overfitted))
        else:
            found.append(_of_the_course(runner, kept, lines))
    is_exact = 0 in lines and release.shares_exact_scores  # noise may hide a fall
    if is_exact and (stalled := doubts.stalled(lines[0], lines[max(lines)])):
        found.append(RunWarning(WarningKind.STALLED, stalled))
    return list(filter(None, found))


def _of_absence(runner: RoundRunner, attendance: Attendance) -> RunWarning | None:
    done = runner.done
    if empty := attendance.empty_rounds(done):
        return RunWarning(
            WarningKind.EMPTY_ROUNDS,
            f"nothing was learnt in {empty:,} of {done:,} rounds, in which all devices were away, "
            "or all that have validation rows",
        )
    return None


def _of_the_course(
    runner: RoundRunner, kept: Metrics, lines: Mapping[int, Metrics]
) -> RunWarning | None:
    """What the guard saw on the way."""
    if not runner.guard:
        return None
    held, late = runner.guard.state.x_held_from, runner.guard.state.late_val_loss
    if held and held != runner.done:
        return RunWarning(
            WarningKind.X_HELD_BACK,
            f"x was held back from round {held:,}, since it overfitted the validation rows; "
            "more of them, or a simpler problem, may do better",
        )
    # A run that was extended by a little has no such loss, and one that `stop` ended needs none.
    if not late or late[0] != late_round(runner.done) or runner.reason_to_stop:
        return None
    if 0 not in lines or kept["round"] != runner.done:
        return None
    message = doubts.far_from_converged(lines[0]["val_loss"], late[1], kept["val_loss"])
    return RunWarning(WarningKind.FAR_FROM_CONVERGED, message) if message else None
