"""Refuses a user's algorithm that keeps what changes on `self`, where no checkpoint looks."""

import json
import zlib
from contextlib import suppress

from dsbo_node.common.errors import SettingError
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.state.state_registry import Snapshot, UnsaveableStateError


class UnchangedAttributesCheck:
    """Checks that an algorithm's attributes still have the values that they had at the start."""

    def __init__(self, algorithm: object) -> None:
        self._algorithm = algorithm
        self._at_start = _checksums(algorithm)

    def require_unchanged(self) -> None:
        now = _checksums(self._algorithm)
        changed = [f"self.{name}" for name in now if now[name] != self._at_start.get(name)]
        if changed:
            raise SettingError(
                "algorithm",
                f"it changes {', '.join(changed)}, which no checkpoint holds, so a run that "
                "recovers or resumes would go wrong; keep all that changes in the State",
                public=True,
            )


def _checksums(algorithm: object) -> dict[str, int]:
    """Return a checksum of each attribute that a checkpoint could hold, by its name."""
    found = {}
    for name, value in vars(algorithm).items():
        with suppress(UnsaveableStateError):  # The oracle is one such attribute.
            snapshot = Snapshot()
            snapshot.put(name, value)
            of_text = zlib.crc32(json.dumps(snapshot.parts).encode())
            found[name] = checksum(snapshot.tensors.values(), of_text)
    return found
