"""This module defines what can be wrong with a table, together with the settings that mend it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsbo_node.common.errors import DataError, ErrorKind

# This is a node and a split. The files that stand under `data` have no node.
FileKey = tuple[str | None, str]


def describe_owner(node: str | None, split: str) -> str:
    """Return how a message names the file of a split, without giving its path away."""
    if node is None:
        return f"the {split} file"
    return node if split == "train" else f"{node} ({split})"


@dataclass(frozen=True)
class TableIssue:
    """An issue is one reason to refuse a table.

    Attributes:
        message: The cause and the fix, in words.
        fix: The keys of `data` that would mend it, if the table shows what they should be. A list
            or a mapping adds to what its key has already.
        place: The file for which the keys that describe a file are meant.
        node: The node under whose own `data` all the keys belong.
    """

    message: str
    fix: Mapping[str, Any] = field(default_factory=dict)
    place: FileKey | None = None
    node: str | None = None


class TableError(DataError):
    """One or more tables were refused.

    Attributes:
        issues: All the reasons that were found.
        to_paste: The part of a run file that holds their fixes, once the loader has placed them.
    """

    def __init__(
        self, issues: Sequence[TableIssue], text: str = "", to_paste: dict[str, Any] | None = None
    ) -> None:
        super().__init__(text or "\n".join(issue.message for issue in issues))
        self.issues = issues
        self.to_paste = to_paste or {}
        if to_paste:
            self.kind = ErrorKind.FIXABLE_TABLE

    @staticmethod
    def of(message: str, **fix: Any) -> "TableError":
        """Build the error for one issue. `fix` holds the keys of `data` that would mend it."""
        return TableError([TableIssue(message, fix)])


class TableMismatchError(TableError):
    """The sites' tables disagree. The message is public, as it quotes only what all were told."""

    def __init__(self, issues: Sequence[TableIssue], text: str, to_paste: dict[str, Any]) -> None:
        super().__init__(issues, text, to_paste)
        self.redacted_message = None


def apply_fix(settings: Mapping[str, Any], fix: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `fix`, with the values that they have once it is applied to `settings`."""
    changed: dict[str, Any] = {}
    for name, value in fix.items():
        before = settings.get(name)
        if isinstance(value, Mapping) and isinstance(before, Mapping):
            changed[name] = {**before, **apply_fix(before, value)}
        elif isinstance(value, list) and isinstance(before, list) and name != "columns":
            changed[name] = list(dict.fromkeys([*before, *value]))
        else:
            changed[name] = value
    return changed
