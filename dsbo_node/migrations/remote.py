"""This module upgrades `remote.json`, which tells an SSH run where its nodes' folders are."""

from collections.abc import Iterable
from typing import Any


def upgrade_remote(stored: dict[str, Any], hosts: Iterable[str]) -> dict[str, Any]:
    """Return the record with the hosts' numbers of cores. The first release took 1 for each."""
    return {"cores": dict.fromkeys(hosts, 1)} | stored
