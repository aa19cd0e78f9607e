"""Reads a run's files, and tells all their problems at once, with the lines that mend them.

One problem often hides the next: nothing is known of the cells until the header is. So a file
that fails is read again as if each suggested fix had been made, only to complete the report.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from dsbo_node.common.errors import DataError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.data import Dialect, SplitFiles, TableData, TableFile
from dsbo_node.config.topology import Topology
from dsbo_node.config.yaml_text import as_yaml
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.columns.typed_table_reader import TypedTableReader
from dsbo_node.data.tables.issues import (
    FileKey,
    TableError,
    TableIssue,
    TableMismatchError,
    with_fix,
)

MOST_READINGS = 8  # of one file
MOST_FILES, MOST_FINDINGS = 10, 40  # in a report
_HARMLESS_ELSEWHERE = ("missing",)

Settings = dict[str, Any]


class TableLoader:
    """Knows where the run file names each file, and so where a fix belongs."""

    def __init__(self, settings: TableData, topology: Topology, *, limits_levels: bool) -> None:
        """See `TypedTableReader` for `limits_levels`."""
        self._settings, self._limits_levels = settings, limits_levels
        self._sections: Mapping[str | None, SplitFiles] = (
            {None: settings}
            if settings.train
            else {name: node.data for name, node in topology.nodes.items() if node.data}
        )

    def files(self, node: str | None) -> dict[str, TableFile]:
        return self._sections[node].by_split(self._settings)

    def read(self, nodes: Iterable[str] | None = None) -> dict[FileKey, TypedTable]:
        """These nodes' files, or all. Files under `data` are every node's."""
        owners = self._sections if self._settings.train or nodes is None else nodes
        tables, findings, assumed = dict[FileKey, TypedTable](), list[TableIssue](), self._settings
        for node in owners:
            for split, file in self.files(node).items():
                table, found, assumed = _read_mending(
                    file, assumed, split == "train", self._limits_levels
                )
                findings += [replace(finding, place=(node, split)) for finding in found]
                if table and not findings:
                    tables[node, split] = table
            if len({finding.place for finding in findings}) >= MOST_FILES:
                break
        if findings:
            raise TableError(findings, *self._report(findings))
        return tables

    def report_notes(self, tables: Mapping[FileKey, TypedTable], warn: Warn) -> None:
        """Tell each site, and no other, what was inferred about its files."""
        for (node, _), table in tables.items():
            if table.notes:
                warn(summarize_notes(table, node))

    def disagreement(self, findings: Sequence[TableIssue]) -> TableMismatchError:
        return TableMismatchError(findings, *self._report(findings))

    def _report(self, findings: Sequence[TableIssue]) -> tuple[str, Settings]:
        lines = _told_once(findings)
        if len(lines) > MOST_FINDINGS:
            lines[MOST_FINDINGS:] = [f"and {len(lines) - MOST_FINDINGS:,} more"]
        if len(lines) > 1:
            lines = [
                "the data cannot be read as the run file describes it:",
                *(f"- {x}" for x in lines),
            ]
        if to_paste := self._to_paste(findings):
            lines += [
                "If that is what the data means, add this to the run file:",
                as_yaml(to_paste),
            ]
        return "\n".join(lines).rstrip(), to_paste

    def _to_paste(self, findings: Sequence[TableIssue]) -> Settings:
        """A key goes under `data` if all files need it alike, else to a node, else to one file."""
        shared: Settings = {}
        by_file: dict[FileKey, Settings] = {}
        by_node: dict[str, Settings] = {}
        for finding in findings:
            if finding.node:
                own = by_node.setdefault(finding.node, {})
                own |= with_fix(own, finding.fix)
                continue
            for name, value in finding.fix.items():
                is_local = finding.place is not None and name in Dialect.model_fields
                if name in _HARMLESS_ELSEWHERE and finding.place:
                    own = getattr(self.files(finding.place[0])[finding.place[1]], name)
                    is_local = own != getattr(self._settings, name)
                fixes = (
                    by_file.setdefault(finding.place, {}) if finding.place and is_local else shared
                )
                fixes |= with_fix(fixes, {name: value})
        everywhere = [(node, split) for node in self._sections for split in self.files(node)]
        shared |= self._take_common(by_file, everywhere, self._settings)
        data, nodes = with_fix(dict(self._settings), shared), dict[str, Settings]()
        for node in dict.fromkeys(node for (node, _), fix in by_file.items() if fix):
            files, section = self.files(node), self._sections[node]
            places = [(node, split) for split in files]
            own = with_fix(
                dict(section),
                self._take_common(by_file, places, section.with_defaults(self._settings)),
            )
            for split, file in files.items():
                if fix := by_file.get((node, split)):
                    own[split] = {"file": str(file.file), **with_fix(dict(file), fix)}
            if node is None:
                data |= own
            else:  # a node's `data` may be just a path, which these lines then replace
                nodes[node] = {"data": {"train": str(files["train"].file)} | own}
        for node, fix in by_node.items():
            first = {"train": str(self.files(node)["train"].file)}
            own = nodes.setdefault(node, {"data": first})["data"]
            own |= with_fix(dict(self._sections[node]) | own, fix)
        return ({"data": data} if data else {}) | ({"topology": {"nodes": nodes}} if nodes else {})

    def _take_common(
        self, by_file: dict[FileKey, Settings], places: Sequence[FileKey], above: Dialect
    ) -> Settings:
        """The fixes that all these files need, unless a file's own value would override them."""
        fixes = [by_file.get(place, {}) for place in places]
        common = {
            name: value
            for name, value in fixes[0].items()
            if all(name in fix and fix[name] == value for fix in fixes)
            and all(getattr(self.files(n)[s], name) == getattr(above, name) for n, s in places)
        }
        for fix in fixes:
            for name in common:
                del fix[name]
        return common


def summarize_notes(table: TypedTable, site: str | None = None) -> RunWarning:
    """Join a table's notes into the one line that is printed and recorded for its file."""
    message = f"{table.label}: {'; '.join(table.notes)}"
    return RunWarning(WarningKind.HOW_A_FILE_WAS_READ, message, site)


def _read_mending(
    file: TableFile, settings: TableData, is_train: bool, limits_levels: bool
) -> tuple[TypedTable | None, list[TableIssue], TableData]:
    """The table, if any reading gave one; all findings; and the settings with their fixes."""
    findings: list[TableIssue] = []
    decided: set[str] = set()  # a key that has been set once must not swing back
    for _ in range(MOST_READINGS):
        try:
            reader = TypedTableReader(file.file, file, settings, limits_levels=limits_levels)
            return reader.for_training(is_train), findings, settings
        except TableError as error:
            found = error.findings
        except DataError as error:
            found = [TableIssue(str(error))]
        current = dict(settings) | dict(file)
        mending = [
            finding
            for finding in found
            if not decided & finding.fix.keys()
            and any(current[name] != new for name, new in with_fix(current, finding.fix).items())
        ]
        if not mending:
            return None, [*findings, *(TableIssue(finding.message) for finding in found)], settings
        # Cells that are read in another way may leave no doubt about their columns.
        mending = [f for f in mending if f.fix.keys() & {"decimal", "missing"}] or mending
        findings += mending
        fix: Settings = reduce(lambda a, b: a | with_fix(a, b.fix), mending, {})
        decided |= fix.keys() & {"format", "delimiter", "decimal"}
        changed = with_fix(current, fix)
        own = {name: changed.pop(name) for name in fix.keys() & Dialect.model_fields.keys()}
        file, settings = TableFile(**dict(file) | own), settings.model_copy(update=changed)
    return None, findings, settings


def _told_once(findings: Sequence[TableIssue]) -> list[str]:
    """Findings with one fix have one cause, such as a marker that many columns use."""
    alike: dict[object, list[str]] = {}
    for finding in findings:
        is_general = finding.fix and "quote" not in finding.fix
        alike.setdefault(repr(finding.fix) if is_general else finding.message, []).append(
            finding.message
        )
    return [
        first + (f" (likewise in {len(rest):,} more place{'s' * (len(rest) > 1)})" if rest else "")
        for first, *rest in alike.values()
    ]
