"""The problem, its rows and its starting point, set up for the agents that this process holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.config.run import Run
from dsbo_node.data.hashing import Purpose
from dsbo_node.data.rows import (
    Agent,
    Data,
    Origin,
    blanked,
    for_init,
    no_rows,
    origin_of,
)
from dsbo_node.data.seeding import seed_torch
from dsbo_node.data.shards import Shards
from dsbo_node.data.small_numbers import NO_MINIMUM, refusal_without_validation_rows
from dsbo_node.engine.evaluation.batch_norm import BatchNorms
from dsbo_node.engine.start.description import Description, describe
from dsbo_node.errors import SettingError
from dsbo_node.limits import require_batch_fits, require_variables_fit
from dsbo_node.privacy.curator import Curator
from dsbo_node.privacy.scales import PrivateScales
from dsbo_node.problems.attributes import OwnAttributes
from dsbo_node.problems.batched_call import BatchedCall
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.oracle import Oracle
from dsbo_node.problems.private_oracle import PrivateOracle
from dsbo_node.problems.problem import Problem, Variables
from dsbo_node.problems.supervised import Supervised
from dsbo_node.problems.user_code import user_code
from dsbo_node.run_warnings import Warn
from dsbo_node.summaries.rows import SplitExtremes, SplitTotals

USUAL_LAZY_EVAL_ROWS = 1000


def scored_rows(run: Run, is_lazy: bool) -> int | None:
    """How many of each agent's rows in a split an evaluation scores. None stands for all."""
    return run.eval_rows or (USUAL_LAZY_EVAL_ROWS if is_lazy else None)


@dataclass(frozen=True)
class Point:
    """x and the model, with a leading agent axis."""

    x: Tensor
    y: Tensor


def measure_splits(
    train: Shards,
    val: Shards,
    test: Shards,
    holdout: Shards,
    masses: NDArray[np.float64],
    min_rows: int = NO_MINIMUM,
) -> tuple[SplitTotals, SplitExtremes]:
    """Summarise the sizes of these agents' splits. Those of fewer than `min_rows` do not count."""
    val, test, holdout = (split.with_at_least(min_rows) for split in (val, test, holdout))
    validates = val.counts > 0
    totals = SplitTotals(
        agents=len(masses),
        val=int(val.counts.sum()),
        holdout=int(holdout.counts.sum()),
        mass=float(masses.sum()),
        validating_mass=float(masses[validates].sum()),
    )
    extremes = SplitExtremes(
        most_train_rows=int(train.counts.max()),
        most_mass=float(masses.max()),
        any_has_test=bool(test.counts.any()),
        all_validate=bool(validates.all()),
    )
    return totals, extremes


@dataclass(frozen=True)
class Setup:
    """All that stays the same from round to round, and from one start of a run to the next."""

    run: Run
    problem: Problem
    agents: Sequence[Agent]
    x: VariableLayout
    y: VariableLayout
    start: Point
    train: Shards
    val: Shards
    test: Shards
    holdout: Shards
    masses: NDArray[np.float64]  # see `weights`
    # These two describe the held agents, and after `Preparation.agree` all members.
    rows: SplitTotals
    extremes: SplitExtremes
    origins: Sequence[Origin]
    description: Description  # what a result must record for its model to be used
    batch_norms: BatchNorms
    call: BatchedCall
    min_rows: int = NO_MINIMUM  # of which a statistic may be sent
    refusal: SettingError | None = None  # why real nodes would refuse this simulated run
    # The sites whose records together have every row that the model may have been fitted on.
    recording_sites: Sequence[str] | None = None
    norms_are_settled: bool = False  # whether to pin them was decided by earlier members
    curators: Sequence[Curator] = ()  # under `privacy`, one for each agent
    private_scales: PrivateScales | None = None

    @classmethod
    def alone(
        cls,
        run: Run,
        problem: Problem,
        agents: Sequence[Agent],
        data: Sequence[Data],
        warn: Warn,
        min_rows: int = NO_MINIMUM,
    ) -> "Setup":
        """As if these agents were all. `Preparation` adds what needs the others."""
        origins, numbers = [origin_of(each) for each in data], [agent.index for agent in agents]
        x, y, start = _initialise(run, problem, data)

        def shards(split: str, purpose: Purpose) -> Shards:
            rows = [getattr(each, split, None) or no_rows(each.val) for each in data]
            loaders = [origin.lazy.loaders[split] for origin in origins if origin.lazy]
            example = origins[0].lazy.example if origins[0].lazy else ()
            return Shards(rows, numbers, run.seed, purpose, loaders, example)

        train = shards("train", Purpose.TRAIN)
        val, test, holdout = (shards(split, Purpose.VAL) for split in ("val", "test", "holdout"))
        given = np.array([run.site_weights.get(agent.name, 1.0) for agent in agents], dtype=float)
        masses = given * train.counts if run.weighs_by_rows else given
        rows, extremes = measure_splits(train, val, test, holdout, masses, min_rows)
        call = BatchedCall(x, y, numbers, run.seed, warn, origins[0].form)
        description = describe(data[0], train.example, run, x, y)
        return cls(
            run=run,
            problem=problem,
            agents=agents,
            x=x,
            y=y,
            start=start,
            train=train,
            val=val,
            test=test,
            holdout=holdout,
            masses=masses,
            rows=rows,
            extremes=extremes,
            origins=origins,
            description=description,
            batch_norms=BatchNorms(x, y),
            call=call,
            min_rows=min_rows,
        )

    def among(self, names: Sequence[str]) -> "Setup":
        """Where all agents are held: as if these were all. They share the rows and the modules."""
        position = {agent.name: held for held, agent in enumerate(self.agents)}
        if list(names) == list(position):
            return self
        held = np.array([position[name] for name in names])
        train, val, test, holdout = (
            split.among(held) for split in (self.train, self.val, self.test, self.holdout)
        )
        rows, extremes = measure_splits(train, val, test, holdout, self.masses[held], self.min_rows)
        return replace(
            self,
            agents=[self.agents[each] for each in held],
            start=Point(self.start.x[held], self.start.y[held]),
            train=train,
            val=val,
            test=test,
            holdout=holdout,
            masses=self.masses[held],
            rows=rows,
            extremes=extremes,
            origins=[self.origins[each] for each in held],
            call=self.call.among(held),
            curators=[self.curators[each] for each in held] if self.curators else (),
        )

    @property
    def weights(self) -> NDArray[np.float64]:
        """How much each agent's f and g count. Their mean over the members is 1."""
        return self.masses * (self.rows.agents / self.rows.mass)

    @property
    def classes(self) -> dict[str, int]:
        """With how many rows each has at all agents, apart from test rows."""
        counts = self.origins[0].census.by_class_but_test
        return dict(zip(self.description["classes"] or (), counts, strict=False))

    @property
    def needs_all_rows(self) -> bool:
        """Whether a wide model should end by learning from the validation rows too.

        They may be the only trusted ones. Among sparse rows, they have features that no other has.
        """
        is_watched = self.run.data is not None and self.rows.holdout > 1
        is_built_in = isinstance(self.problem, Supervised)
        return self.run.problem.needs_trusted_rows or (
            self.train.is_sparse and is_built_in and is_watched
        )

    @property
    def eval_rows(self) -> int | None:
        return scored_rows(self.run, self.train.is_lazy)

    def without_small_splits(self) -> "Setup":
        """All that is sent is computed from this, in which a split of too few rows is empty."""
        val, test, holdout = (
            split.with_at_least(self.min_rows) for split in (self.val, self.test, self.holdout)
        )
        return replace(self, val=val, test=test, holdout=holdout)

    def oracle(self, exact: bool = False) -> Oracle:
        """Under `privacy` it is private. Ask for the `exact` one only where nothing is sent."""
        rows = self.run.algorithm.batch_rows
        for key, size in (("batch_size", rows["train"]), ("val_batch_size", rows["val"])):
            if self.train.is_lazy and not size:
                raise SettingError(
                    f"algorithm.{key}", "rows that load lazily need one; give a number"
                )
            most = max(
                self.extremes.most_train_rows, self.rows.val if key == "val_batch_size" else 0
            )
            require_batch_fits(key, size or 1, most, len(self.agents), self.train.row_size)
        if not self.rows.val and self.min_rows > NO_MINIMUM:
            raise refusal_without_validation_rows()
        if not self.rows.val:
            raise SettingError("data", "no agent has validation rows; give some to at least one")
        if not self.rows.validating_mass:
            raise SettingError("weighting", "all nodes with validation rows have 0; raise one")
        val = self.without_small_splits().val
        if self.run.privacy and not exact:
            assert self.private_scales
            tunes_x = self.run.algorithm.moves_x
            oracle: Oracle = PrivateOracle(
                self.problem,
                self.call,
                self.val,
                self.train,
                self.curators,
                self.private_scales.bound,
                tunes_x,
            )
        else:
            oracle = Oracle(self.problem, self.call, val.filled_from(self.train), self.train, rows)
        if not self.extremes.all_validate:
            # Those with validation rows make up for the others, so that f keeps its size.
            factor = self.rows.mass / self.rows.validating_mass
            oracle.weigh_upper(self.start.x.new_tensor(factor * (val.counts > 0)))
        if self.run.weighs_by_rows or self.run.site_weights:
            heaviest = self.extremes.most_mass * (self.rows.agents / self.rows.mass)
            oracle.weigh(self.start.x.new_tensor(self.weights), heaviest)
        return oracle

    def shapes(self) -> dict[str, Any]:
        """What all agents must have in common before they can mix."""
        return {
            f"the shape of {level}.{entry.name}": list(entry.shape[entry.variable.per_row :])
            for level, layout in (("x", self.x), ("y", self.y))
            for entry in layout.entries
        } | {
            "the order of the variables": [e.name for e in self.x.entries + self.y.entries],
            "the pretrained network's checksum": self.description.get("base"),
            "the order of a batch's keys": list(self.call.form.keys),
        }


def _initialise(
    run: Run, problem: Problem, data: Sequence[Data]
) -> tuple[VariableLayout, VariableLayout, Point]:
    def init(rows: Data) -> tuple[Variables, Variables]:
        seed_torch(run.seed, run.device)
        with user_code():
            variables = problem.init(for_init(blanked(rows) if run.privacy else rows))
        if not isinstance(variables, tuple | list) or len(variables) != 2:
            raise SettingError("problem", "`init` must return two things, x and y")
        attributes.require_unchanged("init")
        return variables

    attributes, most_rows = OwnAttributes(problem), max(len(each.train[0]) for each in data)
    first = init(data[0])
    x = VariableLayout("x", first[0], most_rows, run.device)
    y = VariableLayout("y", first[1], 0, run.device)
    if x.parameter_ids() & y.parameter_ids():
        raise SettingError(
            "problem",
            "`init` put one trainable module or parameter into both x and y; "
            "give it to one of them, since both losses get both",
        )
    require_variables_fit(x.size + y.size, len(data), "problem")
    starts: list[tuple[Tensor, Tensor]] = []
    for rows in data:
        variables = init(rows) if starts else first
        starts.append((x.start(variables[0]), y.start(variables[1])))
    start = Point(*(torch.stack(level) for level in zip(*starts, strict=True)))
    x.lend_start(start.x[0])
    y.lend_start(start.y[0])
    return x, y, start
