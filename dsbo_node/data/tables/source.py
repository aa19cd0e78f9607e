"""Tables as a source of data."""

from collections.abc import Sequence
from typing import Any

from dsbo_node.config.data import TableData
from dsbo_node.config.topology import Topology
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.rows import Agent, Data, Merge, Origin, SourcedData
from dsbo_node.data.tables.agreement import agree_on_schema
from dsbo_node.data.tables.cells import key
from dsbo_node.data.tables.holdings import read_holdings
from dsbo_node.data.tables.schema import Schema
from dsbo_node.errors import SettingError, some


class TableSource:
    def __init__(
        self, settings: TableData, topology: Topology, agents: Sequence[Agent], seed: int
    ) -> None:
        self._settings = settings
        self._holdings = read_holdings(settings, topology, agents, seed)

    def counts(self) -> list[tuple[int, int]]:
        return [
            (len(each.parts["train"].rows), len(each.parts["val"].rows)) for each in self._holdings
        ]

    def agree(self, merge: Merge, inherited: dict[str, Any] | None) -> tuple[Schema, int]:
        """The schema, and how many validation rows all sites have."""
        schema = agree_on_schema(self._holdings, self._settings, merge)
        if inherited:  # the earlier variables mean something only under the earlier schema
            found, schema = schema, Schema.from_json(inherited)
            _require_covered(found, schema)
        own = sum(len(holding.parts["val"].rows) for holding in self._holdings)
        return schema, merge(own, int.__add__)

    def encode(self, schema: Schema, all_val_rows: int) -> list[Data]:
        classes = tuple(schema.target.levels) if schema.target.levels else None
        preprocessing, names = schema.to_json(), schema.feature_names
        encoded: list[Data] = []
        for holding in self._holdings:
            train, val, test = (
                (schema.features(part.sheet, part.rows), schema.targets(part.sheet, part.rows))
                for part in map(holding.parts.__getitem__, SPLITS)
            )
            sheet, rows = holding.parts["train"].sheet, holding.parts["train"].rows
            origin = Origin(
                sheet.numbers[rows],
                ids=None if sheet.ids is None else sheet.ids.take(rows),
                trusted=holding.trusted,
                schema=preprocessing,
                all_val_rows=all_val_rows,
            )
            encoded.append(SourcedData(train, val, test, classes, names, origin))
        return encoded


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
