"""MPI's hostfiles."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from dsbo_node.config.addresses import HOST
from dsbo_node.config.document import MAX_BYTES, read_limited
from dsbo_node.errors import InputError

_LINE = r"([^\s:]+)(?::([1-9]\d{0,3}))?((?:\s+[\w-]+\s*=\s*\d{1,4})*)"
_SLOT_KEYS = ("slots", "cpu", "count", "max_slots", "max-slots")  # the first one given counts


@dataclass(frozen=True)
class Line:
    host: str
    keys: dict[str, int]


def read_hostfile(path: Path) -> list[Line]:
    """Open MPI's `host slots=2`, or MPICH's `host:2`."""
    lines = []
    text = read_limited(path, MAX_BYTES).decode("utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            found = re.fullmatch(_LINE, entry)
            if not found or not re.fullmatch(HOST, found[1]):
                raise InputError(
                    f"{path}, line {number}: expected `host` or `host slots=2`, got {entry[:60]!r}"
                )
            keys = {key: int(n) for key, n in re.findall(r"([\w-]+)\s*=\s*(\d+)", found[3])}
            lines.append(Line(found[1], keys | ({"slots": int(found[2])} if found[2] else {})))
    if all(count == 0 for count in stated_slots(lines).values()):
        raise InputError(f"{path} lists no host; add one on each line")
    return lines


def stated_slots(lines: list[Line]) -> dict[str, int | None]:
    """None for a host that stands once with no number. As in Open MPI, it has one for each core."""
    times = Counter(line.host for line in lines)
    slots: dict[str, int | None] = {}
    for line in lines:
        stated = next((line.keys[key] for key in _SLOT_KEYS if key in line.keys), None)
        if stated is None and times[line.host] == 1:
            slots[line.host] = None
        else:
            slots[line.host] = (slots.get(line.host) or 0) + (1 if stated is None else stated)
    return slots
