"""This program fails unless a node is running in the given run directory. It starts quickly.

A node touches its node.json while its event loop runs, also during a long step. The gRPC probes of
container engines cannot be used, because they present no client certificate.
"""

import sys
import time
from pathlib import Path

STALE_AFTER = 60.0  # A node whose file is this many seconds old counts as dead.


def has_running_node(run_directory: Path) -> bool:
    """Return whether any node has touched its node.json lately."""
    cards = run_directory.glob("nodes/*/node.json")
    return any(time.time() - card.stat().st_mtime < STALE_AFTER for card in cards)


if __name__ == "__main__" and not has_running_node(Path(sys.argv[1])):
    sys.exit("no node is running")
