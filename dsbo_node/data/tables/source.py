"""Tables as a source of data."""

from collections.abc import Sequence

from dsbo_node.config.data import TableData
from dsbo_node.config.topology import Topology
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.rows import Agent, Data, Merge, Origin, SourcedData
from dsbo_node.data.tables.agreement import agree_on_schema
from dsbo_node.data.tables.holdings import read_holdings
from dsbo_node.data.tables.schema import Schema


class TableSource:
    def __init__(
        self, settings: TableData, topology: Topology, agents: Sequence[Agent], seed: int
    ) -> None:
        self._settings = settings
        self._holdings = read_holdings(settings, topology, agents, seed)

    def agree(self, merge: Merge) -> tuple[Schema, int]:
        """The schema, and how many validation rows all sites have."""
        own = sum(len(holding.parts["val"].rows) for holding in self._holdings)
        return agree_on_schema(self._holdings, self._settings, merge), merge(own, int.__add__)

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
