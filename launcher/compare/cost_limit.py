"""This module works out how many rounds a trial can afford, when a cost is held equal.

Step-size schedules depend on the total number of rounds, so a run cannot simply stop when it has
spent its amount. Instead, a pilot run in the simulator measures the cost of the start, of one
evaluation and of the first rounds, and the cost of any number of rounds is predicted from those.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import mean

import torch

from dsbo_node.common.errors import InputError, RunError
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.engine.trainer import Trainer
from dsbo_node.masking.summary_numbers import count_sent_bytes
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.summaries.base import SummaryT
from launcher.compare.settings import CostLimit
from launcher.sim.dry_run import set_up_all_agents, start_runner
from launcher.sim.transport import SimTransport
from launcher.terminal.console import ignore_warning

# A pilot run ends when it has spent the whole amount, or once it has both made this many rounds and
# spent this fraction of the amount.
MIN_PILOT_ROUNDS = 120
MIN_PILOT_FRACTION = 0.2
# Beyond this, a float no longer tells one number of rounds from the next.
MAX_ROUNDS = 2**53


@dataclass(frozen=True)
class RunCostModel:
    """The model predicts the cost of a whole run from the costs that a pilot run has measured."""

    start_cost: int
    evaluation_cost: int
    round_costs: list[int]
    eval_every: int

    def predict_total(self, rounds: int) -> float:
        """Return the cost in the last line of metrics, which leaves out that line's evaluation."""
        evaluations = (rounds + self.eval_every - 1) // self.eval_every
        measured_costs = self.round_costs[:rounds]
        cycle = self._repeating_costs
        cycles, remainder = divmod(rounds - len(measured_costs), len(cycle))
        later_cost = cycles * sum(cycle) + sum(cycle[:remainder])
        fixed_cost = self.start_cost + evaluations * self.evaluation_cost
        return fixed_cost + sum(measured_costs) + later_cost

    @cached_property
    def _repeating_costs(self) -> Sequence[float]:
        """Return the rounds' costs that repeat, as on a changing graph, or else their mean."""
        # The first quarter is left out, because the first rounds may do extra work.
        steady = self.round_costs[len(self.round_costs) // 4 :]
        for period in range(1, len(steady) // 2 + 1):
            if steady[period:] == steady[:-period]:
                return steady[-period:]
        return [mean(steady)]


class _SummaryCountingTransport(SimTransport):
    """This transport also counts the summaries of set-up and evaluation, as real nodes do."""

    def merge(self, summary: SummaryT) -> SummaryT:
        self._count_agreement(count_sent_bytes(summary, len(self._graph)))
        return super().merge(summary)


class _PilotRecorder(Hook):
    """This hook records what a pilot run has spent after each round, and ends it in time.

    The totals leave out the pilot's one evaluation, which has cost `evaluation_cost`.
    """

    def __init__(self, count_spent: Callable[[], int], evaluation_cost: int, amount: float) -> None:
        self._count_spent = count_spent
        self._evaluation_cost = evaluation_cost
        self._amount = amount
        self.totals = [count_spent() - evaluation_cost]

    def on_round_end(self, runner: AlgorithmRunner) -> None:
        self.totals.append(self._count_spent() - self._evaluation_cost)

    def reason_to_stop(self, runner: AlgorithmRunner) -> str | None:
        fraction = MIN_PILOT_FRACTION if runner.done >= MIN_PILOT_ROUNDS else 1
        if runner.done and self.totals[-1] >= fraction * self._amount:
            return "the pilot run has spent enough"
        return None


def fit_rounds_to_limit(plan: Plan, limit: CostLimit, backend: str = "sim") -> Plan:
    """Return the plan with the most rounds that spend no more than the limit on this backend."""
    transport_class = SimTransport if backend == "sim" else _SummaryCountingTransport
    with process_settings(plan.run), torch.no_grad():
        costs = _run_pilot(plan, limit, transport_class)
    rounds = bisect_right(range(1, MAX_ROUNDS + 1), limit.amount, key=costs.predict_total)
    if rounds == 0:
        needed = limit.format_amount(costs.predict_total(1))
        raise InputError(
            f"equal: the start and one round take {needed}; give at least that", public=True
        )
    if rounds == MAX_ROUNDS or not any(costs.round_costs):
        raise InputError(
            f"equal: its rounds add nothing to {limit.cost}; hold another cost equal", public=True
        )
    algorithm = plan.run.algorithm.model_copy(update={"rounds": rounds})
    return plan.with_settings(algorithm=algorithm)


def _run_pilot(plan: Plan, limit: CostLimit, transport_class: type[SimTransport]) -> RunCostModel:
    setup_transport = transport_class(plan.graph, plan.run.seed)
    round_transport = transport_class(plan.graph, plan.run.seed)
    release = choose_release_policy(plan, ledger_path=None)
    setup = set_up_all_agents(plan, release, ignore_warning, setup_transport)
    runner = start_runner(plan, setup, release, ignore_warning, transport=round_transport)

    def count_spent() -> int:
        if limit.oracle_calls:
            return runner.algorithm.oracle.state.calls
        return int(setup_transport.meter.state.sent.sum() + round_transport.meter.state.sent.sum())

    start_cost = count_spent()
    runner.evaluate()
    evaluation_cost = count_spent() - start_cost
    recorder = _PilotRecorder(count_spent, evaluation_cost, limit.amount)
    try:
        Trainer(runner, [recorder]).run_rounds(evaluates=False)
    except RunError:
        # The trial will have another schedule than the pilot, so it may still finish.
        if runner.done == 0:
            raise
    return RunCostModel(
        start_cost=start_cost,
        evaluation_cost=evaluation_cost,
        round_costs=[after - before for before, after in pairwise(recorder.totals)],
        eval_every=plan.run.eval_every,
    )
