"""How many rounds a trial can afford, where a cost is held equal instead of the rounds.

Schedules depend on the total number of rounds, so a run cannot simply stop when its share is
spent. A pilot in the simulator measures the start, an evaluation and the first rounds instead.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import mean

import torch

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.errors import InputError, RunError
from dsbo_node.history import Metrics
from dsbo_node.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.summaries.base import SummaryT
from dsbo_node.summaries.encoding import encode_summary
from launcher import formatting
from launcher.compare.design import Equal
from launcher.sim.transport import SimTransport
from launcher.sim.whole import whole_setup, whole_stage
from launcher.terminal.console import ignore

# A pilot ends when the amount is spent, or once it has both these rounds and this share of it.
FEWEST_PILOT_ROUNDS, PILOT_SHARE = 120, 0.2
TOLERANCE = 0.05  # of the amount, beyond which a run is not called equal
MOST_ROUNDS = 2**53


@dataclass(frozen=True)
class Pilot:
    """What the parts of a run have cost."""

    start: int
    evaluation: int
    eval_every: int
    rounds: list[int]

    def total(self, rounds: int) -> float:
        """As the last line of metrics would count it, which is before that line's evaluation."""
        seen, cycle = min(rounds, len(self.rounds)), self._cycle
        cycles, rest = divmod(rounds - seen, len(cycle))
        later = cycles * sum(cycle) + sum(cycle[:rest])
        evaluations = -(-rounds // self.eval_every)
        return self.start + evaluations * self.evaluation + sum(self.rounds[:seen]) + later

    @cached_property
    def _cycle(self) -> Sequence[float]:
        """The costs that repeat after the pilot, as on a changing graph; else the mean one."""
        settled = self.rounds[len(self.rounds) // 4 :]  # the first rounds may do more
        for period in range(1, len(settled) // 2 + 1):
            if settled[period:] == settled[:-period]:
                return settled[-period:]
        return [mean(settled)]


class _AsOnNodes(SimTransport):
    """Also counts the documents of set-up and evaluation, which only real nodes send."""

    def merge(self, summary: SummaryT) -> SummaryT:
        self._count_agreement(len(encode_summary(summary)))
        return super().merge(summary)


def within(plan: Plan, equal: Equal, backend: str = "sim") -> Plan:
    """The plan with the most rounds that spend no more than the amount."""
    with process_settings(plan.run), torch.no_grad():
        pilot = _run_pilot(plan, equal, SimTransport if backend == "sim" else _AsOnNodes)
    rounds = bisect_right(range(1, MOST_ROUNDS + 1), equal.amount, key=pilot.total)
    if not rounds:
        needed = spelt(equal, pilot.total(1))
        raise InputError(
            f"equal: the start and one round take {needed}; give at least that", public=True
        )
    if rounds == MOST_ROUNDS or not any(pilot.rounds):
        raise InputError(
            f"equal: its rounds add nothing to {equal.cost}; hold another cost equal", public=True
        )
    algorithm = plan.run.algorithm.model_copy(update={"rounds": rounds})
    return plan.with_settings(algorithm=algorithm)


def _run_pilot(plan: Plan, equal: Equal, transport: type[SimTransport]) -> Pilot:
    def spent() -> int:
        if equal.oracle_calls:
            return runner.algorithm.oracle.state.calls
        return int(sum(each.meter.state.sent.sum() for each in (setting_up, stage.transport)))

    setting_up = transport(plan.graph, plan.run.seed)
    release = choose_release_policy(plan, ledger_path=None)
    setup = whole_setup(plan, release, ignore, setting_up)
    stage = replace(
        whole_stage(plan, setup, release), transport=transport(plan.graph, plan.run.seed)
    )
    runner = RoundRunner(stage, find_algorithm(plan.run.algorithm), ignore)
    start = spent()
    runner.evaluate()
    evaluation, totals = spent() - start, [spent()]
    while runner.done < plan.run.algorithm.rounds:
        try:
            runner.step()
        except RunError:
            if not runner.done:
                raise
            break  # the trial has another schedule, so it may yet finish
        totals.append(spent())
        share = PILOT_SHARE if runner.done >= FEWEST_PILOT_ROUNDS else 1
        if totals[-1] - evaluation >= share * equal.amount:
            break
    return Pilot(start, evaluation, plan.run.eval_every, [b - a for a, b in pairwise(totals)])


def missed_amount(equal: Equal, histories: Sequence[Sequence[Metrics]]) -> str | None:
    """In words, if a run has spent clearly more or less than the others could."""
    totals = [history[-1][equal.cost] for history in histories if history]
    furthest = max(totals, key=lambda total: abs(total - equal.amount), default=equal.amount)
    if abs(furthest - equal.amount) <= TOLERANCE * equal.amount:
        return None
    return f"spent {spelt(equal, furthest)} in one run, instead of {spelt(equal, equal.amount)}"


def spelt(equal: Equal, amount: float) -> str:
    return f"{amount:,.0f} oracle calls" if equal.oracle_calls else formatting.size(amount)
