"""This module chooses the rows that each held site scores, and applies the models to them.

All rows of a file that is called `test` are scored, and those that a model was fitted on are
counted. Of any other file, only the rows that no model's run has used are scored. So the run file
of a training run gives that run's own test rows, or else its held-out rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from dsbo_node.common.errors import DataError, InputError
from dsbo_node.common.run_warnings import Warn
from dsbo_node.config.data import BenchmarkImageData, SyntheticData, TableData
from dsbo_node.config.evaluation import choose_scored_split
from dsbo_node.config.table_files import SplitFiles
from dsbo_node.data.agent_data import Agent, Data
from dsbo_node.data.mnist import load_mnist
from dsbo_node.data.partition import Indices
from dsbo_node.data.synthetic import load_synthetic
from dsbo_node.data.tables.issue_report import write_report
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.splits.groups import find_groups
from dsbo_node.data.tables.splits.partitioning import partition_rows
from dsbo_node.data.tables.splits.site_splits import TableRows
from dsbo_node.engine.evaluation.scorer import ROWS_AT_ONCE
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.stored_models import ScoredRowCounts
from launcher.evaluation.fitted_rows import FittedRowFinder
from launcher.evaluation.labelled_file import LabelledFile, ModelOutputs
from launcher.evaluation.stored_model import StoredModel


@dataclass(frozen=True)
class ScoredSite:
    """These are the predictions for one site's rows, which must not leave it.

    Attributes:
        by_model: Each model's outputs for the same rows. It is empty if no row is scored.
        groups: A number for each row, if any rows belong together.
    """

    name: str
    counts: ScoredRowCounts
    by_model: list[ModelOutputs]
    groups: Indices | None = None


def predict_at_sites(
    plan: Plan, models: Sequence[StoredModel], agents: Sequence[Agent], warn: Warn
) -> list[ScoredSite]:
    """Read the agents' rows from where the run file says that they are, and predict for them."""
    data = plan.run.data
    if isinstance(data, TableData):
        return _TablePredictor(plan, data, models, warn).predict(agents)
    if isinstance(data, SyntheticData):
        loaded = load_synthetic(data, agents, plan.run.seed)
    else:
        assert isinstance(data, BenchmarkImageData)
        loaded = load_mnist(data, agents, plan.run.seed)
    return [
        _predict_for_built_in_rows(agent.name, rows, data.name, models)
        for agent, rows in zip(agents, loaded, strict=True)
    ]


class _TablePredictor:
    """This predicts for the sites' own files, or for their shares of the one under `data`."""

    def __init__(
        self, plan: Plan, data: TableData, models: Sequence[StoredModel], warn: Warn
    ) -> None:
        self._plan = plan
        self._data = data
        self._models = models
        self._warn = warn
        self._finders = [FittedRowFinder(model) for model in models]
        self._sections: dict[str | None, SplitFiles] = {None: data}
        if not plan.run.divides_rows:
            nodes = plan.run.topology.nodes
            self._sections = {name: node.data for name, node in nodes.items() if node.data}

    def predict(self, agents: Sequence[Agent]) -> list[ScoredSite]:
        if self._plan.run.divides_rows:
            return self._predict_for_file(None, agents)
        return [site for agent in agents for site in self._predict_for_file(agent.name, [agent])]

    def _predict_for_file(self, owner: str | None, agents: Sequence[Agent]) -> list[ScoredSite]:
        split = choose_scored_split(self._sections[owner])
        assert split
        is_test_file = split == "test"
        file = self._sections[owner].by_split(self._data)[split]
        readings = self._read_for_each_model(owner, split)
        found = [
            finder.find(owner, file, is_test_file, reading.hash_rows())
            for finder, reading in zip(self._finders, readings, strict=True)
        ]
        is_wild = np.any([reading.find_wild_targets() for reading in readings], axis=0)
        is_used = np.any([each.used for each in found], axis=0) & (not is_test_file) & ~is_wild
        first = readings[0]
        groups = find_groups(first.table, first.settings)

        sites = []
        for agent, own in zip(agents, self._share_rows(first, groups, agents), strict=True):
            rows = own[~is_wild[own] & ~is_used[own]]
            counts_unlabelled = owner is not None or agent.index == 0
            counts = replace(
                _count_rows(agent.name, len(rows), self._models),
                unlabelled=int(is_wild[own].sum()) + (first.unlabelled if counts_unlabelled else 0),
                fitted_left_out=int(is_used[own].sum()),
                fitted=tuple(int(each.fitted[rows].sum()) for each in found),
                possibly_fitted=tuple(len(rows) if each.is_in_doubt else 0 for each in found),
            )
            by_model = [reading.predict(agent.name, rows) for reading in readings if len(rows)]
            own_groups = None if groups is None else groups[rows]
            sites.append(ScoredSite(agent.name, counts, by_model, own_groups))
        return sites

    def _read_for_each_model(self, owner: str | None, split: str) -> list[LabelledFile]:
        file = self._sections[owner].by_split(self._data)[split]
        try:
            readings = [LabelledFile(model, file, owner, self._data) for model in self._models]
        except TableError as error:
            issues = [replace(issue, place=(owner, split)) for issue in error.issues]
            raise DataError(write_report(issues, self._data, self._sections)[0]) from None
        if not readings[0].has_same_outcomes(readings[-1]):
            raise DataError(
                f"the models' runs read '{self._data.target}' of {file.label} in different ways, "
                "so their errors cannot be compared; give this file's `labels`, `missing` or "
                "`scale` in the run file, or evaluate the models one at a time"
            )
        for reading in readings:
            for warning in reading.list_warnings():
                self._warn(warning)
        return readings

    def _share_rows(
        self, reading: LabelledFile, groups: Indices | None, agents: Sequence[Agent]
    ) -> list[Indices]:
        """Return each agent's rows. One file for all is divided as training divides test rows."""
        whole = TableRows.whole(reading.table)
        if not self._plan.run.divides_rows:
            return [whole.rows]
        shares = partition_rows(
            whole,
            "test",
            groups=groups,
            settings=self._data,
            nodes=self._plan.all_nodes_ever,
            seed=self._plan.run.seed,
        )
        return [shares[agent.index] for agent in agents]


def _predict_for_built_in_rows(
    site: str, data: Data, source: str, models: Sequence[StoredModel]
) -> ScoredSite:
    """Predict for the test rows of a built-in set, on which no run is fitted."""
    assert data.test
    features, targets = data.test
    by_model = []
    for model in models:
        dtype, *row_shape = model.input_spec["tensors"][0]
        has_same_form = row_shape == list(features.shape[1:]) and not model.common.encoder
        if not has_same_form or model.classes != list(data.classes or ()):
            raise InputError(
                f"the model {model.name} does not take the rows of data: {{name: {source}}}; give "
                "the `data` that it was trained on",
                public=True,
            )
        batches = features.to(getattr(torch, dtype)).split(ROWS_AT_ONCE)
        if len(targets):
            by_model.append(ModelOutputs(model.compute_outputs(site, batches), targets))
    return ScoredSite(site, _count_rows(site, len(targets), models), by_model)


def _count_rows(site: str, rows: int, models: Sequence[StoredModel]) -> ScoredRowCounts:
    """Return the counts of a site that scores so many rows, all of which are new to the models."""
    return replace(
        ScoredRowCounts.zero(len(models)),
        scored=rows,
        sites=int(rows > 0),
        sites_with_effects=tuple(
            int(rows > 0 and model.by_site[site].uses_site_effects) for model in models
        ),
    )
