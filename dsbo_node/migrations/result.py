"""This module upgrades the JSON header of a stored result."""

from collections.abc import Mapping
from typing import Any

RESULT_FORMAT = 2


def upgrade_result(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return the header of a `result.safetensors` or `local.safetensors` in the current format.

    Format 2 only added optional keys, so a result of format 1 needs no other change.
    """
    return {**header, "format": RESULT_FORMAT}
