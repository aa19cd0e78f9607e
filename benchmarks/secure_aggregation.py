"""These benchmarks compare a run under `secure_aggregation` with the same run file without it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.convergence import STOP_AT_TARGET
from benchmarks.harness import CONFIGS, show_row, started
from benchmarks.slow_network import find_last_time, find_ready_time, slow_nodes
from benchmarks.studies import write_study
from benchmarks.table_splits import choose_tables, deal_at_random

BOTH_WAYS = ({"secure_aggregation": False}, {"secure_aggregation": True})
MNIST = CONFIGS / "mnist-local.yaml"
FOUR_SITES = {"topology.kind": "complete", "topology.nodes": 4}
TIMED_TABLES = ("telco", "adult", "magic")
PAIRS = 5


def compare_times() -> None:
    """Time four real nodes, from when they are linked until the last has finished."""
    show_row("Seconds", "Plain", "Secure", "Ratio", "Plain MB", "Secure MB")
    for is_slow in (False, True):
        links = "50 ms" if is_slow else "loopback"
        settings = FOUR_SITES | {"eval_every": 1, "stop": STOP_AT_TARGET}
        names = [f"node-{number}" for number in range(4)]
        settings["topology.nodes"] = {name: {} for name in names}
        _time_pairs(f"MNIST, {links}", MNIST, settings, names * is_slow)
        for name in choose_tables(TIMED_TABLES):
            with write_study(deal_at_random(name, seed=0)) as study:
                _time_pairs(f"{name}, {links}", study.run_file, {}, study.nodes * is_slow, pairs=3)


def _time_pairs(
    label: str, run_file: Path, settings: dict, slowed: list[str], pairs: int = PAIRS
) -> None:
    trials = [
        [_time_run(run_file, settings | each, slowed) for each in BOTH_WAYS] for _ in range(pairs)
    ]
    seconds, megabytes = np.median(trials, axis=0).T
    ratio = median(secure[0] / plain[0] for plain, secure in trials)
    show_row(label, *(f"{each:.2f}" for each in (*seconds, ratio, *megabytes)))


def _time_run(run_file: Path, settings: dict, slowed: list[str]) -> tuple[float, float]:
    with _slow_down(slowed) as relays, started(run_file, settings | relays) as (process, folder):
        assert not process.wait()
        seconds = find_last_time(folder, "finished") - find_ready_time(folder)
        return seconds, folder.read_metrics()[-1]["bytes_sent"] / 1e6


@contextmanager
def _slow_down(names: list[str]) -> Iterator[dict]:
    """Yield the settings that put a relay in front of each of these nodes."""
    with slow_nodes(len(names)) as relays:
        yield {
            f"topology.nodes.{name}.{key}": address
            for name, relay in zip(names, relays.values(), strict=True)
            for key, address in relay.items()
        }


PARTS = {
    "time": compare_times,
}
