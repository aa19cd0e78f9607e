"""A probe for containers: `python -m dsbo_node.health RUN_DIR`. It imports nothing heavy.

A node touches its node.json while its event loop runs, also during a long step. Engines' own gRPC
probes cannot be used, because they present no client certificate.
"""

import sys
import time
from pathlib import Path

STALE_AFTER = 60.0

if __name__ == "__main__":
    ages = [
        time.time() - card.stat().st_mtime for card in Path(sys.argv[1]).glob("nodes/*/node.json")
    ]
    sys.exit(None if min(ages, default=STALE_AFTER) < STALE_AFTER else "no node is running")
