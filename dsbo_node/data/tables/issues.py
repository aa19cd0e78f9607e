"""What is wrong with a table, and the settings that would mend it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsbo_node.common.errors import DataError, ErrorKind

FileKey = tuple[str | None, str]  # a node and a split; no node for the files under `data`


def owner_of(node: str | None, split: str) -> str:
    """How a message names the file of a split."""
    if node is None:
        return f"the {split} file"
    return node if split == "train" else f"{node} ({split})"


@dataclass(frozen=True)
class TableIssue:
    """`fix` holds keys of `data`, where the file itself shows what they should be.

    A list or a mapping in it adds to what the key has already. With a `place`, the keys that
    describe a file are meant for that file. With a `node`, all keys are meant for that node's
    own `data`.
    """

    message: str
    fix: Mapping[str, Any] = field(default_factory=dict)
    place: FileKey | None = None
    node: str | None = None


class TableError(DataError):
    """`to_paste` is the part of a run file that holds all the findings' fixes."""

    def __init__(
        self, findings: Sequence[TableIssue], text: str = "", to_paste: dict[str, Any] | None = None
    ) -> None:
        super().__init__(text or "\n".join(finding.message for finding in findings))
        self.findings, self.to_paste = findings, to_paste or {}
        if to_paste:
            self.kind = ErrorKind.FIXABLE_TABLE

    @property
    def issues(self) -> Sequence[TableIssue]:
        return self.findings

    @staticmethod
    def of(message: str, **fix: Any) -> "TableError":
        """Build the error for one issue. `fix` holds the keys of `data` that would mend it."""
        return TableError([TableIssue(message, fix)])


class TableMismatchError(TableError):
    """Between the sites' files. It quotes only what all sites have been told already."""

    def __init__(self, findings: Sequence[TableIssue], text: str, to_paste: dict[str, Any]) -> None:
        super().__init__(findings, text, to_paste)
        self.redacted_message = None


def unreadable(message: str, **fix: Any) -> TableError:
    return TableError([TableIssue(message, fix)])


def with_fix(settings: Mapping[str, Any], fix: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `fix`, with the values that they have once it is applied to `settings`."""
    changed: dict[str, Any] = {}
    for name, value in fix.items():
        before = settings.get(name)
        if isinstance(value, Mapping) and isinstance(before, Mapping):
            changed[name] = {**before, **with_fix(before, value)}
        elif isinstance(value, list) and isinstance(before, list) and name != "columns":
            changed[name] = list(dict.fromkeys([*before, *value]))
        else:
            changed[name] = value
    return changed
