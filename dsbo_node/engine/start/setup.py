"""A set-up holds the problem, the rows and the starting point of one process's agents."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent, DataInfo
from dsbo_node.data.input_spec import InputSpec, get_pretrained_rules
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.partition import Split
from dsbo_node.data.stacked_split import StackedSplit
from dsbo_node.engine.start.batch_norm import BatchNorms
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.models.tuned_model import StepHints
from dsbo_node.problems.oracles.per_agent_caller import PerAgentCaller
from dsbo_node.problems.problem import Problem
from dsbo_node.problems.variable_layout import VariableLayout
from dsbo_node.summaries.maximum import Maximum
from dsbo_node.summaries.rows import SplitExtremes, SplitTotals

USUAL_LAZY_EVAL_ROWS = 1000


@dataclass(frozen=True)
class BilevelIterate:
    """A point is a value of x and of the model y, both flat and with a leading agent axis."""

    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class Setup:
    """A set-up is all that stays the same from round to round, and from one start to the next.

    Attributes:
        run: The run's settings.
        problem: The problem, whose `init` has been called.
        agents: The agents that this process holds. Every agent axis has this order.
        x: Where each of x's variables lies in its flat vector.
        y: The same for y.
        start: The variables before round 1.
        train: The agents' training rows. `val`, `test` and `holdout` are the other splits.
        masses: The agents' weights, before `weights` scales them.
        split_totals: The sums of the splits' sizes. In a local set-up they are over the held
            agents, and in the result of `SetupBuilder.build` over all members.
        extremes: The maxima and minima that go with `rows`.
        data_infos: For each agent, what is known about its rows beside their values.
        input_spec: What a result must record for its model to be used.
        batch_norms: The model's BatchNorm layers.
        call: Calls the problem's functions for many agents at once.
        min_rows: The fewest rows of which a statistic may be sent.
        refusal: Why real nodes would refuse this simulated run, if they would.
        recording_sites: The sites whose split records together have every row that the model may
            have been fitted on.
        norms_are_settled: Whether earlier members have decided if `batch_norms` are pinned.
        fully_pooled_splits: The splits whose rows count towards pooled scores even at a site that
            has fewer than `min_rows`, because masks hide them among enough others.
    """

    run: Run
    problem: Problem
    agents: Sequence[Agent]
    x: VariableLayout
    y: VariableLayout
    start: BilevelIterate
    train: StackedSplit
    val: StackedSplit
    test: StackedSplit
    holdout: StackedSplit
    masses: NDArray[np.float64]
    split_totals: SplitTotals
    extremes: SplitExtremes
    data_infos: Sequence[DataInfo]
    input_spec: InputSpec
    batch_norms: BatchNorms
    call: PerAgentCaller
    min_rows: int
    refusal: SettingError | None = None
    recording_sites: Sequence[str] | None = None
    norms_are_settled: bool = False
    fully_pooled_splits: Collection[Split] = ()

    @property
    def weights(self) -> NDArray[np.float64]:
        """These say how much each agent's f and g count. Their mean over the members is 1."""
        return self.masses * (self.split_totals.agents / self.split_totals.mass)

    @property
    def classes(self) -> dict[str, int]:
        """This has each class's number of rows at all agents, apart from test rows."""
        counts = self.data_infos[0].row_counts.by_class_but_test
        return dict(zip(self.input_spec["classes"] or (), counts, strict=False))

    @property
    def needs_all_rows(self) -> bool:
        """This says whether a wide model should end by learning from the validation rows too.

        They may be the only trusted ones. Among sparse rows, they have features that no other has.
        """
        if self.run.problem.needs_trusted_rows or self.step_hints.always_fits_last:
            return True
        has_held_out_scores = self.run.data is not None and self.split_totals.holdout > 1
        return (
            self.train.is_sparse
            and isinstance(self.problem, SupervisedProblem)
            and has_held_out_scores
        )

    @property
    def step_hints(self) -> StepHints:
        return (
            self.problem.step_hints if isinstance(self.problem, SupervisedProblem) else StepHints()
        )

    @property
    def eval_rows(self) -> int | None:
        return find_eval_rows(self.run, self.train.is_lazy)

    def select_agents(self, names: Sequence[str]) -> "Setup":
        """Return the set-up that the named agents would have if they were the only members.

        This process must hold them all. The result shares its rows and its modules with this one.
        """
        position = {agent.name: held for held, agent in enumerate(self.agents)}
        if list(names) == list(position):
            return self
        kept = np.array([position[name] for name in names])
        train, val, test, holdout = (
            split.select_agents(kept) for split in (self.train, self.val, self.test, self.holdout)
        )
        rows, extremes = measure_splits(train, val, test, holdout, self.masses[kept], self.min_rows)
        return replace(
            self,
            agents=[self.agents[held] for held in kept],
            start=BilevelIterate(self.start.x[kept], self.start.y[kept]),
            train=train,
            val=val,
            test=test,
            holdout=holdout,
            masses=self.masses[kept],
            split_totals=rows,
            extremes=extremes,
            data_infos=[self.data_infos[held] for held in kept],
            call=self.call.select_agents(kept),
        )

    def count_rows_needed(self, split: Split) -> int:
        """Return how many rows a site needs in a split for them to count in pooled scores."""
        return NO_MINIMUM if split in self.fully_pooled_splits else self.min_rows

    def without_small_splits(self) -> "Setup":
        """Return the set-up in which a split of too few rows is empty. What is sent uses that."""
        return replace(
            self,
            val=self.val.without_agents_below(self.min_rows),
            test=self.test.without_agents_below(self.count_rows_needed("test")),
            holdout=self.holdout.without_agents_below(self.count_rows_needed("holdout")),
        )

    def shapes(self) -> dict[str, Any]:
        """Return what all agents must have in common before they can mix, under readable keys."""
        shapes: dict[str, Any] = {}
        for level, layout in (("x", self.x), ("y", self.y)):
            for entry in layout.entries:
                # The first axis of a per-row variable is as long as the agent has rows.
                shape = entry.shape[1:] if entry.variable.per_row else entry.shape
                shapes[f"the shape of {level}.{entry.name}"] = list(shape)
        return shapes | {
            "the order of the variables": [entry.name for entry in self.x.entries + self.y.entries],
            "the pretrained network's checksum": self.input_spec.get("base"),
            "the checksum of its tokenizer's rules": get_pretrained_rules(self.input_spec),
            "the order of a batch's keys": list(self.call.form.keys),
        }


def find_eval_rows(run: Run, is_lazy: bool) -> int | None:
    """Return how many of each agent's rows in a split an evaluation scores, or None for all."""
    if run.eval_rows:
        return run.eval_rows
    return USUAL_LAZY_EVAL_ROWS if is_lazy else None


def measure_splits(
    train: StackedSplit,
    val: StackedSplit,
    test: StackedSplit,
    holdout: StackedSplit,
    masses: NDArray[np.float64],
    min_rows: int,
) -> tuple[SplitTotals, SplitExtremes]:
    """Summarise the sizes of these agents' splits. Those of fewer than `min_rows` do not count."""
    val, test, holdout = (split.without_agents_below(min_rows) for split in (val, test, holdout))
    validates = val.counts > 0
    totals = SplitTotals(
        agents=len(masses),
        train=int(train.counts.sum()),
        val=int(val.counts.sum()),
        holdout=int(holdout.counts.sum()),
        mass=float(masses.sum()),
        validating_mass=float(masses[validates].sum()),
    )
    extremes = SplitExtremes(
        most_mass=Maximum.of(float(masses.max())),
        most_train=Maximum.of(int(train.counts.max())),
        most_val=Maximum.of(int(val.counts.max())),
        any_has_test=bool(test.counts.any()),
        all_validate=bool(validates.all()),
    )
    return totals, extremes
