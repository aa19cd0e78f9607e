"""Tables as a source of data."""

from collections.abc import Callable, Sequence
from operator import or_
from typing import Any

import torch

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.rows import Agent, Merge, Origin, RowNames, Rows, SourcedData
from dsbo_node.data.tables.agreement import agree_on_schema, agree_on_sources
from dsbo_node.data.tables.cells import key
from dsbo_node.data.tables.holdings import Holding, Part, read_holdings
from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.sheet import Field
from dsbo_node.data.tables.wild_cells import tame
from dsbo_node.errors import SettingError, some


class TableSource:
    """Owns the held agents' sheets. They become tensors once all sites agree on how."""

    def __init__(self, run: Run, settings: TableData, agents: Sequence[Agent]) -> None:
        self._run, self._settings = run, settings
        self._as_read = read_holdings(settings, run.topology, agents, run.seed)
        self._sources: Field | None = None

    def counts(self) -> list[tuple[int, int]]:
        return [
            (len(each.parts["train"].rows), len(each.parts["val"].rows)) for each in self._as_read
        ]

    def agree(self, merge: Merge, inherited: dict[str, Any] | None) -> None:
        self._holdings = self._split(merge)
        self._schema = agree_on_schema(self._holdings, self._settings, merge)
        if inherited:  # the earlier variables mean something only under the earlier schema
            found, self._schema = self._schema, Schema.from_json(inherited)
            _require_covered(found, self._schema)
        if self._settings.source:
            self._sources = agree_on_sources(self._holdings, self._settings, merge)

    def _split(self, merge: Merge) -> list[Holding]:
        run, holdings = self._run, self._as_read
        if run.doubts_training_rows:
            some_are_trusted = merge(any(each.has_trusted_rows for each in holdings), or_)
            holdings = [
                each.relying_on_others()
                if some_are_trusted
                else each.relying_on_itself(self._settings.val_fraction, run.seed)
                for each in holdings
            ]
        return [
            each.holding_out(run.holdout_fraction(each.trusted, each.agent.name), run.seed)
            for each in holdings
        ]

    def encode(self, warn: Callable[[str], None]) -> list[SourcedData]:
        schema = self._schema
        classes = tuple(schema.target.levels) if schema.target.levels else None
        preprocessing, names = schema.to_json(), schema.feature_names
        sources = tuple(self._sources.levels or ()) if self._sources else ()
        encoded = []
        for holding in self._holdings:
            rows = {split: self._tensors(part) for split, part in holding.parts.items()}
            train, val, test, holdout = (rows[s] for s in ("train", "val", "test", "holdout"))
            if self._run.guard:
                for own, part in ((val, holding.parts["val"]), (holdout, holding.parts["holdout"])):
                    tame(own[0], train[0], names, part, warn)
                    tame(own[-1][:, None], train[-1][:, None], [schema.target.name], part, warn)
            origin = Origin(
                _unchecked(holding), trusted=holding.trusted, schema=preprocessing, sources=sources
            )
            encoded.append(SourcedData(train, val, test, classes, names, origin, holdout))
        return encoded

    def _tensors(self, part: Part) -> Rows:
        features = self._schema.features(part.sheet, part.rows)
        targets = self._schema.targets(part.sheet, part.rows)
        if not self._sources:
            return features, targets
        if part.sheet.sources is None:  # only a training row's source is used
            return features, torch.zeros(len(targets), dtype=torch.int64), targets
        return (
            features,
            torch.from_numpy(self._sources.encode(part.sheet.sources, part.rows)),
            targets,
        )


def _unchecked(holding: Holding) -> dict[str, RowNames]:
    """The rows of the training file, but for those that the user marked as trusted."""
    sheet = holding.parts["train"].sheet
    return {
        split: RowNames(sheet.numbers[part.rows], sheet.ids and sheet.ids.take(part.rows))
        for split, part in holding.parts.items()
        if part.sheet is sheet and not (holding.trusted and split in ("val", "holdout"))
    }


def _require_covered(found: Schema, earlier: Schema) -> None:
    def terms(schema: Schema) -> set[str]:
        return {
            key(name)
            for name in Schema([*schema.fields, schema.target], schema.target).feature_names
        }

    gone = {key(field.name) for field in earlier.fields} - {
        key(field.name) for field in found.fields
    }
    if changed := sorted(terms(found) - terms(earlier) | gone):
        raise SettingError(
            "init_from",
            f"the earlier run's columns and levels differ in {some(changed)}; start afresh",
        )
