"""This module reads each of a run's files once, and reports all their problems together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dsbo_node.common.errors import DataError
from dsbo_node.common.progress import track
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.config.topology import Topology
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.table_typing import type_table
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issue_report import FileSections, write_report
from dsbo_node.data.tables.issues import FileKey, TableError, TableIssue, TableMismatchError
from dsbo_node.data.tables.readers import read_table

MAX_REFUSED_FILES = 10  # No further node's files are read after so many.


class TableLoader:
    """The loader knows where the run file names each file, and so also where a fix belongs.

    Args:
        protects_each_row: Whether the run has `privacy`, under which less is inferred from the
            cells.
        year: The year in which the run began, if that may not be the present one.
    """

    def __init__(
        self,
        settings: TableData,
        topology: Topology,
        *,
        protects_each_row: bool,
        year: int | None = None,
    ) -> None:
        self._settings = settings
        self._protects_each_row = protects_each_row
        self._year = year
        self._sections: FileSections = {None: settings}
        if not settings.train:
            self._sections = {name: node.data for name, node in topology.nodes.items() if node.data}

    def files(self, node: str | None) -> dict[str, TableFile]:
        """Return a node's files by split, or with None, those that stand under `data`."""
        return self._sections[node].by_split(self._settings)

    def read(self, nodes: Iterable[str] | None = None) -> dict[FileKey, TypedTable]:
        """Read these nodes' files, or all. The files under `data` belong to every node."""
        owners = list(self._sections if self._settings.train or nodes is None else nodes)
        tables: dict[FileKey, TypedTable] = {}
        issues: list[TableIssue] = []
        for node in track(owners, "reading files"):
            for split, file in self.files(node).items():
                train = None if self._protects_each_row else tables.get((node, "train"))
                known = train.formats if train else None
                try:
                    tables[node, split] = self._read_file(file, known, is_train=split == "train")
                except TableError as error:
                    issues += [replace(issue, place=(node, split)) for issue in error.issues]
                except DataError as error:
                    issues.append(TableIssue(str(error), place=(node, split)))
            if len({issue.place for issue in issues}) >= MAX_REFUSED_FILES:
                break
        if issues:
            raise TableError(issues, *write_report(issues, self._settings, self._sections))
        return tables

    def report_notes(self, tables: Mapping[FileKey, TypedTable], warn: Warn) -> None:
        """Tell each site, and no other, what was inferred about its files."""
        for (node, _), table in tables.items():
            if table.notes:
                warning = summarize_notes(table.label, table.notes, node)
                warn(warning)

    def explain_disagreement(self, issues: Sequence[TableIssue]) -> TableMismatchError:
        """Build the error for issues between sites, with their fixes placed in the run file."""
        return TableMismatchError(issues, *write_report(issues, self._settings, self._sections))

    def _read_file(self, file: TableFile, known: CellFormats | None, is_train: bool) -> TypedTable:
        raw = read_table(file, self._settings, protects_each_row=self._protects_each_row)
        return type_table(
            raw,
            self._settings,
            is_train=is_train,
            protects_each_row=self._protects_each_row,
            known=known,
            year=self._year,
        )


def summarize_notes(label: str, notes: Sequence[str], site: str | None) -> RunWarning:
    """Join a table's notes into the one line that is printed and recorded for its file."""
    message = f"{label}: {'; '.join(notes)}"
    return RunWarning(WarningKind.HOW_A_FILE_WAS_READ, message, site)
