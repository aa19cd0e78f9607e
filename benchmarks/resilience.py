"""What recovery, checkpoints and TLS cost, on paper-mnist.yaml."""

import json
import os
import signal
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import CONFIGS, run, show, started, wait_for_round
from launcher.commands import certs


def recovery() -> None:
    """From SIGKILL until a round after the restored checkpoint has been evaluated."""
    settings = {"algorithm.rounds": 10**6, "eval_every": 1, "checkpoint_every": 20}
    delays = []
    with started("paper-mnist.yaml", settings) as (process, folder):
        for victim in range(5):
            wait_for_round(process, folder, 30 + 40 * victim, pause=0.02)
            own = folder.node(f"node-{victim}")
            starts, began = own.log.read_text().count("event=started"), time.perf_counter()
            os.kill(json.loads(own.card.read_text())["pid"], signal.SIGKILL)
            while "evaluated" not in "".join(
                own.log.read_text().split("event=started")[starts + 1 :]
            ):
                time.sleep(0.02)
            delays.append(time.perf_counter() - began)
    show(
        "From a node's death to the next round: median, worst",
        f"{median(delays):.1f} s, {max(delays):.1f} s",
        "5 s",
    )


def overheads() -> None:
    with tempfile.TemporaryDirectory() as folder:
        certs.issue_certificates(CONFIGS / "paper-mnist.yaml", Path(folder), [], days=1)
        variants = [{"checkpoint_every": 10**9}, {}, {"tls.path": folder}, {"checkpoint_every": 5}]
        times = [
            [
                run("paper-mnist.yaml", v | {"algorithm.rounds": 700})[-1]["seconds"]
                for v in variants
            ]
            for _ in range(3)
        ]
    # The default's cost is far below the noise, so also scale it from very frequent checkpoints.
    each = median(often - never for never, _, _, often in times) / 140
    measured = median(usual / never - 1 for never, usual, _, _ in times)
    show(
        "Default checkpoints: measured, scaled from many",
        f"{measured:+.1%}, {each / 5:+.1%}",
        "under 5%",
    )
    show("TLS", f"{median(secure / usual - 1 for _, usual, secure, _ in times):+.1%}", "under 25%")
