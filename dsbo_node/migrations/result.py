"""This module upgrades the JSON header of a stored result."""

from collections.abc import Mapping
from typing import Any

RESULT_FORMAT = 3


def upgrade_result(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return the header of a `result.safetensors` or `local.safetensors` in the current format.

    Formats 2 and 3 only added optional keys, so an earlier result needs no other change.
    """
    return {**header, "format": RESULT_FORMAT}
