"""This module words a list of issues as one error, which ends with the lines that mend them."""

from collections.abc import Mapping, Sequence
from typing import Any

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import Dialect, SplitFiles
from dsbo_node.config.yaml_text import as_yaml
from dsbo_node.data.tables.issues import FileKey, TableIssue, apply_fix

MAX_LISTED_ISSUES = 40

Settings = dict[str, Any]
# These are the sections of a run file that name files, by their node. `data` itself has no node.
FileSections = Mapping[str | None, SplitFiles]


def write_report(
    issues: Sequence[TableIssue], settings: TableData, sections: FileSections
) -> tuple[str, Settings]:
    """Return the error's text, and the part of a run file with which that text ends."""
    lines = _merge_alike(issues)
    if len(lines) > MAX_LISTED_ISSUES:
        lines[MAX_LISTED_ISSUES:] = [f"and {len(lines) - MAX_LISTED_ISSUES:,} more"]
    if len(lines) > 1:
        listed = [f"- {line}" for line in lines]
        lines = ["the data cannot be read as the run file describes it:", *listed]
    to_paste = _FixPlacer(settings, sections).place(issues)
    if to_paste:
        lines += ["If that is what the data means, add this to the run file:", as_yaml(to_paste)]
    return "\n".join(lines).rstrip(), to_paste


def _merge_alike(issues: Sequence[TableIssue]) -> list[str]:
    """Give one line to the issues that one fix mends, such as a marker that many columns use."""
    messages_by_cause: dict[object, list[str]] = {}
    for issue in issues:
        cause = (issue.node, repr(issue.fix)) if issue.fix else issue.message
        messages_by_cause.setdefault(cause, []).append(issue.message)
    lines = []
    for first, *others in messages_by_cause.values():
        places = "place" if len(others) == 1 else "places"
        lines.append(f"{first} (likewise in {len(others):,} more {places})" if others else first)
    return list(dict.fromkeys(lines))  # One disagreement may need its fix at several nodes.


class _FixPlacer:
    """This class puts a key under `data` if all files need it, else under a node or one file."""

    def __init__(self, settings: TableData, sections: FileSections) -> None:
        self._settings, self._sections = settings, sections
        self._files = {
            (node, split): file
            for node, section in sections.items()
            for split, file in section.by_split(settings).items()
        }
        self._shared: Settings = {}
        self._by_node: dict[str | None, Settings] = {}
        self._by_file: dict[FileKey, Settings] = {}

    def place(self, issues: Sequence[TableIssue]) -> Settings:
        for issue in issues:
            for name, value in issue.fix.items():
                fixes = self._find_fixes(issue, name)
                fixes |= apply_fix(fixes, {name: value})
        self._shared |= self._take_common(list(self._files), self._settings)
        data = apply_fix(dict(self._settings), self._shared)
        nodes: Settings = {}
        for node in dict.fromkeys([*(node for node, _ in self._by_file), *self._by_node]):
            if not (own := self._build_section(node)):
                continue
            if node is None:
                data |= own
            elif train := self._files.get((node, "train")):
                # A node's `data` may be just that path, which these lines then replace.
                nodes[node] = {"data": {"train": train.label} | own}
            else:
                nodes[node] = {"data": own}
        return ({"data": data} if data else {}) | ({"topology": {"nodes": nodes}} if nodes else {})

    def _find_fixes(self, issue: TableIssue, name: str) -> Settings:
        """Return the fixes of the narrowest scope that this key of an issue's fix is meant for."""
        if issue.node:
            return self._by_node.setdefault(issue.node, {})
        if issue.place is None or name not in Dialect.model_fields:
            return self._shared
        # A marker does no harm to other files, but a file's own list would hide the shared one.
        if name == "missing" and self._files[issue.place].missing == self._settings.missing:
            return self._shared
        return self._by_file.setdefault(issue.place, {})

    def _build_section(self, node: str | None) -> Settings:
        section = self._sections[node]
        splits = [split for split in ("train", "val", "test") if (node, split) in self._files]
        inherited = section.with_defaults(self._settings)
        fixes = self._take_common([(node, split) for split in splits], inherited)
        fixes |= apply_fix(fixes, self._by_node.get(node, {}))
        own = apply_fix(dict(section), fixes)
        for split in splits:
            if fix := self._by_file.get((node, split)):
                file = self._files[node, split]
                own[split] = {"file": file.label, **apply_fix(dict(file), fix)}
        return own

    def _take_common(self, places: Sequence[FileKey], above: Dialect) -> Settings:
        """Take the fixes that all these files need, unless a file's own key would override them."""
        fixes = [self._by_file.get(place, {}) for place in places]
        common = {
            name: value
            for name, value in fixes[0].items()
            if all(name in fix and fix[name] == value for fix in fixes)
            and all(getattr(self._files[place], name) == getattr(above, name) for place in places)
        }
        for fix in fixes:
            for name in common:
                del fix[name]
        return common
