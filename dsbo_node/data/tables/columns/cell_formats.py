"""A training file shows how its site writes numbers and dates, which a few new rows cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True)
class CellFormats:
    """These are the ways in which a file writes its cells. They are private to its site.

    For another file they decide only what its own cells leave open.

    Attributes:
        decimal_marks: The decimal mark, by the delimiter of the file that has it.
        date_orders: Whether the "day" or the "month" comes first, by a column's name and the sign
            between the two, as in "born /".
        centuries: This is "past" for each column whose years of two digits reach far back.
        units: The unit or currency that the numbers are written with, by column.
    """

    decimal_marks: Mapping[str, str] = field(default_factory=lambda: {",": "."})
    date_orders: Mapping[str, str] = field(default_factory=dict)
    centuries: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            **{each.name: content[each.name] for each in fields(cls) if each.name in content}
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields that say more than their defaults, and so nothing for a plain file."""
        defaults = asdict(CellFormats())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}

    def contradicts(self, other: Self) -> bool:
        """Say whether two files, or two parts of one, write anything in different ways."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return any(a[key] != b[key] for a, b in pairs for key in a.keys() & b.keys())

    @classmethod
    def join(cls, formats: Sequence[Self]) -> Self:
        """Return what several files show, without anything in which two of them differ."""
        joined = {}
        for name in (each.name for each in fields(cls)):
            mappings = [getattr(each, name) for each in formats]
            joined[name] = {
                key: value
                for mapping in mappings
                for key, value in mapping.items()
                if all(other.get(key, value) == value for other in mappings)
            }
        return cls(**joined)
