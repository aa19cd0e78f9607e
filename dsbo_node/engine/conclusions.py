"""What the summary says of the model that a run leaves: which it is, and whether to believe it."""

from collections.abc import Mapping
from typing import Any

from dsbo_node import doubts
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.setup import Point, Setup
from dsbo_node.history import Metrics
from dsbo_node.problems.supervised import Supervised


def conclude(
    setup: Setup, runner: RoundRunner, mean: Point, lines: Mapping[int, Metrics], is_finished: bool
) -> dict[str, Any]:
    """Keys for summary.json. `lines` are those of metrics.jsonl, by round."""
    kept = lines.get(runner.kept["round"], runner.kept)
    found: dict[str, Any] = {"metrics": kept}
    match setup.description["classes"]:
        case [_, positive]:
            found["positive_class"] = positive
    if isinstance(setup.problem, Supervised):
        found |= setup.problem.findings(setup.x.views(mean.x[0]))
    if runner.guard:
        held = runner.guard.state.x_held_from
        found |= {"best_round": kept["round"], "x_held_from": None if held == runner.done else held}
    if is_finished:
        doubt = doubts.overfitted_validation(kept) or _of_the_course(runner, kept, lines)
        found["warnings"] = list(filter(None, [doubts.no_better_than_trivial(kept), doubt]))
    return found


def _of_the_course(runner: RoundRunner, kept: Metrics, lines: Mapping[int, Metrics]) -> str | None:
    """What the guard saw on the way."""
    if not runner.guard:
        return None
    held, late = runner.guard.state.x_held_from, runner.guard.state.late_val_loss
    if held and held != runner.done:
        return (
            f"x was held back from round {held:,}, since it overfitted the validation rows; "
            "more of them, or a simpler problem, may do better"
        )
    if late is None or 0 not in lines or kept["round"] != runner.done or runner.reason_to_stop:
        return None
    return doubts.far_from_converged(lines[0]["val_loss"], late, kept["val_loss"])
