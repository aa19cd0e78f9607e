"""This module reads a linear or an additive model, and its rows, as weights on fixed functions."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dsbo_node.data.agent_data import Rows
from dsbo_node.data.basis.basis import BasisColumn
from dsbo_node.data.basis.knots import list_columns
from dsbo_node.data.partition import Indices, Split
from dsbo_node.engine.intervals.sent_rows import (
    Mask,
    SentRows,
    choose_sent_rows,
    mark_levels,
    mark_outcomes,
)
from dsbo_node.engine.intervals.site_loss import ROWS_AT_ONCE, SiteRows
from dsbo_node.engine.intervals.weight_estimates import CategoryReference, Floats
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.models.baseline_hazard import BASELINE
from dsbo_node.summaries.information import FittedRowCounts

FITTED_SPLITS: tuple[Split, ...] = ("train", "val", "holdout")
# Sums of rougher cosines would show where single rows lie, and would make the matrices large.
HIGHEST_ESTIMATED_FREQUENCY = 8
# A curve's slope and its levels get this penalty, which is a prior deviation of 2.5 in log odds.
# It keeps a level that has one class, or a column that repeats another, from costing every band.
WEAK_PENALTY = 0.16


class FittedModel:
    """This is the final shared model, and says which of its weights are fitted again.

    Those are all weights of a linear model, without penalties. Of an additive model they are each
    column's slope or levels, and its smoother cosines, which keep their tuned penalties. The other
    cosines and the pairs are held as they are.

    Attributes:
        weights: The model's weights in the shape (outputs, functions), with the intercept first.
        penalties: The penalty on each function's weight, for the summed loss.
        estimated: The positions of the functions that are fitted again.
        held_cosines: The positions of the curves' other functions.
    """

    def __init__(self, setup: Setup, point: BilevelIterate) -> None:
        assert isinstance(setup.problem, SupervisedProblem)
        self.loss = setup.problem.loss
        self._setup = setup.without_small_splits()
        self._info = info = setup.data_infos[0]
        y = setup.y.views(point.y[0])
        self._baseline = _to_array(y[BASELINE]) if BASELINE in y else np.zeros(0)
        self._y = y
        function_count = y["weight"].shape[1] + ("bias" in y)
        self.penalties = np.zeros(function_count)
        self.estimated = np.arange(function_count)
        self.held_cosines = self.estimated[:0]
        self._is_cosine = np.zeros(function_count, bool)
        if not info.basis or info.basis.is_linear:
            return

        for column, term in zip(info.basis.columns, info.basis.terms[1:], strict=False):
            self._is_cosine[term.span.stop - column.degree : term.span.stop] = True
            self.penalties[term.span] = WEAK_PENALTY
            curves_end = term.span.stop
        tuned = _to_array(setup.problem.stiffness(setup.x.views(point.x[:1]))["weight"]).ravel()
        self.penalties[self._is_cosine] = info.row_counts.train * tuned[self._is_cosine]
        is_smooth = info.basis.frequencies[:curves_end] <= HIGHEST_ESTIMATED_FREQUENCY
        self.estimated, self.held_cosines = np.flatnonzero(is_smooth), np.flatnonzero(~is_smooth)

    @cached_property
    def weights(self) -> Floats:
        weights = _to_array(self._y["weight"])
        if "bias" in self._y:
            return np.column_stack([_to_array(self._y["bias"]), weights])
        return weights

    @property
    def parameter_count(self) -> int:
        return self.loss.outputs * len(self.estimated) + self.loss.baseline_size

    @property
    def unpenalised_count(self) -> int:
        """This is the number of parameters that only the rows decide, without the references."""
        references = sum(len(column.features) > 1 for column in self._columns)
        functions = int((~self._is_cosine[self.estimated]).sum()) - references
        return max(self.loss.outputs - 1, 1) * functions + self.loss.baseline_size

    @property
    def parameters(self) -> Floats:
        """These are the model's own values of the parameters, in the order of `SiteLoss`."""
        return np.concatenate([self.weights[:, self.estimated].ravel(), self._baseline])

    @property
    def parameter_penalties(self) -> Floats:
        by_weight = np.tile(self.penalties[self.estimated], self.loss.outputs)
        return np.pad(by_weight, (0, self.loss.baseline_size))

    @property
    def is_cosine_parameter(self) -> Mask:
        by_weight = np.tile(self._is_cosine[self.estimated], self.loss.outputs)
        return np.pad(by_weight, (0, self.loss.baseline_size))

    @property
    def has_fixed_variance(self) -> bool:
        """This says whether an outcome's mean gives its variance, as for a class or an event."""
        if rates := self._info.rates:
            return rates.task == "survival"
        return bool(self.loss.class_count) and not self.loss.weights

    def read_site(self, held: int) -> tuple[SiteRows, SentRows]:
        """Return a held site's rows, and which of them go into its matrices."""
        setup = self._setup
        (features, targets), groups = self._join_splits(held)
        design, offsets = self._compute_functions(features)
        mean_rows = setup.split_totals.train / setup.split_totals.agents
        rows = SiteRows(
            design=design,
            offsets=offsets,
            targets=targets.numpy(),
            groups=groups,
            weight=float(setup.weights[held] * mean_rows / setup.train.counts[held]),
        )
        raw = features.numpy()
        outcomes = mark_outcomes(rows.targets, self.loss.class_count, self._info.rates)
        levels = np.vstack([mark_levels(self._columns, raw), outcomes])
        indicators = [at for each in self._columns if not each.is_number for at in each.features]
        numbers = np.delete(raw, indicators, axis=1)
        return rows, choose_sent_rows(levels, numbers, groups, self.parameter_count)

    def select_outcomes(self, by_level: Indices) -> Indices:
        """Return the part of `FittedRowCounts.by_level` that is of the outcomes."""
        return by_level[sum(len(column.features) + 1 for column in self._columns) :]

    def choose_references(self, counts: FittedRowCounts) -> list[CategoryReference]:
        """Return the commonest level of each category that has several."""
        assert counts.by_level is not None
        ends = np.cumsum([len(column.features) + 1 for column in self._columns])
        return [
            CategoryReference(
                column=column.source,
                features=column.features,
                reference=column.features[own[:-1].argmax()],
                has_gaps=bool(own[-1]),
            )
            for column, own in zip(self._columns, np.split(counts.by_level, ends), strict=False)
            if len(column.features) > 1
        ]

    @cached_property
    def _columns(self) -> list[BasisColumn]:
        """These are the numbers and the sets of indicators, such as a date's cycles."""
        # This imports Arrow, which only a run with a table needs.
        from dsbo_node.data.tables.encoding.table_encoder import TableEncoder

        assert self._info.schema
        return [each.column for each in list_columns(TableEncoder.from_json(self._info.schema))]

    def _join_splits(self, held: int) -> tuple[Rows, Indices]:
        """Return the site's features and targets on the CPU, sorted by their group numbers."""
        features, targets, groups = [], [], []
        first_group = 0
        for split in FITTED_SPLITS:
            stored = getattr(self._setup, split).rows_of(held)
            count = len(stored[-1])
            own_groups = self._setup.data_infos[held].groups.get(split, np.arange(count))[:count]
            features.append(stored[0].cpu().to_dense())
            targets.append(stored[-1].cpu())
            groups.append(first_group + own_groups)
            first_group += own_groups.max(initial=0) + 1
        all_groups = np.concatenate(groups)
        order = np.argsort(all_groups, kind="stable")
        return (torch.cat(features)[order], torch.cat(targets)[order]), all_groups[order]

    def _compute_functions(self, features: Tensor) -> tuple[np.ndarray, Floats]:
        """Return the rows' estimated functions, and the scores that the held ones give them."""
        held_weights = self.weights.T.copy()
        held_weights[self.estimated] = 0
        design = np.empty((len(features), len(self.estimated)), features.numpy().dtype)
        offsets = np.empty((len(features), self.loss.outputs))
        expansion = self._setup.train.expansion
        for start in range(0, len(features), ROWS_AT_ONCE):
            chunk = slice(start, start + ROWS_AT_ONCE)
            if expansion:
                functions = expansion.expand(features[chunk].to(self._setup.start.y.device))
            else:
                functions = torch.nn.functional.pad(features[chunk], (1, 0), value=1)
            values = functions.numpy(force=True)
            design[chunk], offsets[chunk] = values[:, self.estimated], values @ held_weights
        return design, offsets


def _to_array(values: Tensor) -> Floats:
    return values.numpy(force=True).astype(np.float64)
