"""This module describes which nodes were members of a run, and when they were absent."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsbo_node.common.errors import join_limited
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import LabelledLine, format_count

# If more nodes than this were absent, one line sums them up.
MAX_LISTED_NODES = 8


class AbsencePeriod(NamedTuple):
    """A node was absent from the first of these rounds up to and including the last."""

    first_round: int
    last_round: int

    @property
    def length(self) -> int:
        return self.last_round - self.first_round + 1


def describe_membership(summary: SummaryFile, node_names: Sequence[str]) -> Iterator[LabelledLine]:
    """Yield the number of members and each node's absences, if the members have ever changed."""
    if not summary.get("views"):
        return
    members = f"{len(summary['members']):,} of {len(node_names):,}"
    changes = format_count(len(summary["views"]), "change")
    yield "members", f"{members} at the end, after {changes} of view"

    absences = _find_absences(summary)
    if len(absences) > MAX_LISTED_NODES:
        missed_rounds = sum(period.length for periods in absences.values() for period in periods)
        possible_rounds = len({*node_names, *absences}) * max(summary["rounds"], 1)
        fraction = missed_rounds / possible_rounds
        yield "  absent", f"{len(absences):,} nodes at some time; {fraction:.0%} in a mean round"
        return
    for name, periods in absences.items():
        ranges = join_limited(f"{first:,} to {last:,}" for first, last in periods)
        yield f"  {name}", f"absent in rounds {ranges}"


def _find_absences(summary: SummaryFile) -> dict[str, list[AbsencePeriod]]:
    """Return the periods of absence of each node that has missed a round."""
    periods_by_node: dict[str, list[AbsencePeriod]] = {}
    for view in summary["views"]:
        for name in view.get("left", ()):
            # The absence lasts to the end of the run, unless a later view shortens it.
            period = AbsencePeriod(view["from"], summary["rounds"])
            periods_by_node.setdefault(name, []).append(period)
        for name in view.get("joined", ()):
            # A node that joins without having left was added to the run, so it missed the start.
            periods = periods_by_node.setdefault(name, [AbsencePeriod(1, summary["rounds"])])
            periods[-1] = AbsencePeriod(periods[-1].first_round, view["from"] - 1)

    absences = {}
    for name, periods in periods_by_node.items():
        non_empty = [period for period in periods if period.length > 0]
        if non_empty:
            absences[name] = non_empty
    return absences
