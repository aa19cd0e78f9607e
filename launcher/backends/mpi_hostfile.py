"""This module reads the hostfiles of Open MPI (`host slots=2`) and MPICH (`host:2`)."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.config.addresses import HOST
from dsbo_node.config.document import MAX_BYTES, read_limited

_ENTRY = re.compile(
    r"(?P<host>[^\s:]+)"
    r"(?::(?P<slots>[1-9]\d{0,3}))?"
    r"(?P<options>(?:\s+[\w-]+\s*=\s*\d{1,4})*)"
)
_OPTION = re.compile(r"([\w-]+)\s*=\s*(\d+)")
_SLOT_OPTIONS = ("slots", "cpu", "count", "max_slots", "max-slots")  # The first one given counts.


@dataclass(frozen=True)
class HostfileEntry:
    """This is one line of a hostfile. `slots` is None if the line gives no number."""

    host: str
    slots: int | None


def read_hostfile(path: Path) -> dict[str, int | None]:
    """Return the number of slots of each host in the file.

    The number is None for a host that is listed once and without one. As in Open MPI, such a host
    has a slot for each of its cores.
    """
    entries = _read_entries(path)
    times_listed = Counter(entry.host for entry in entries)
    slots: dict[str, int | None] = {}
    for entry in entries:
        if entry.slots is None and times_listed[entry.host] == 1:
            slots[entry.host] = None
        else:
            added = 1 if entry.slots is None else entry.slots
            slots[entry.host] = (slots.get(entry.host) or 0) + added
    if all(count == 0 for count in slots.values()):
        raise InputError(f"{path} lists no host; add one on each line")
    return slots


def _read_entries(path: Path) -> list[HostfileEntry]:
    entries = []
    text = read_limited(path, MAX_BYTES).decode("utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        content = line.partition("#")[0].strip()
        if not content:
            continue
        found = _ENTRY.fullmatch(content)
        if not found or not re.fullmatch(HOST, found["host"]):
            raise InputError(
                f"{path}, line {number}: expected `host` or `host slots=2`, got {content[:60]!r}"
            )
        entries.append(HostfileEntry(found["host"], _parse_slots(found)))
    return entries


def _parse_slots(entry: re.Match[str]) -> int | None:
    if entry["slots"]:
        return int(entry["slots"])
    options = dict(_OPTION.findall(entry["options"]))
    for name in _SLOT_OPTIONS:
        if name in options:
            return int(options[name])
    return None
