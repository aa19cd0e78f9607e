"""These benchmarks compare a run under `secure_aggregation` with the same run file without it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np

from benchmarks.convergence import STOP_AT_TARGET, TARGET
from benchmarks.harness import CONFIGS, SEEDS, first_at, in_process, show, show_row, started
from benchmarks.model_timing import measure_row_loss
from benchmarks.networks import measure_node_costs
from benchmarks.slow_network import find_last_time, find_ready_time, slow_nodes
from benchmarks.studies import write_study
from benchmarks.table_splits import DEALT_TABLES, choose_seeds, choose_tables, deal_at_random
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem

BOTH_WAYS = ({"secure_aggregation": False}, {"secure_aggregation": True})
MNIST = CONFIGS / "mnist-local.yaml"
FOUR_SITES = {"topology.kind": "complete", "topology.nodes": 4}
TIMED_TABLES = ("telco", "adult", "magic")
PAIRS = 5
LARGE_WIDTH = 2790  # This gives 10 million parameters.


def compare_losses() -> None:
    """Print the change in test loss, and the rounds to a held-out loss that both runs reach."""
    show_row("Secure over plain", "Test loss", "Worst seed", "Plain rounds", "Secure rounds")
    for name in choose_tables(DEALT_TABLES):
        losses, rounds = [], []
        for seed in choose_seeds():
            split = deal_at_random(name, seed)
            with write_study(split) as study:
                predictions, histories = zip(
                    *map(study.simulate_with_history, BOTH_WAYS), strict=True
                )
            losses.append([split.compute_losses(each).mean() for each in predictions])
            goal = 1.01 * max(min(line["holdout_loss"] for line in each) for each in histories)
            rounds.append([_count_rounds_to(goal, history) for history in histories])
        _show_change(name, losses, rounds)
    for partition in ("iid", "by-label"):
        losses, rounds = [], []
        for seed in SEEDS:
            settings = FOUR_SITES | {"seed": seed, "data.partition": partition, "eval_every": 1}
            with patch.object(SupervisedProblem, "metrics", measure_row_loss):
                histories = [in_process(MNIST, settings | each).metrics for each in BOTH_WAYS]
            losses.append([history[-1]["test_row_loss"] for history in histories])
            rounds.append([first_at(history, TARGET)["round"] for history in histories])
        _show_change(f"MNIST, {partition}", losses, rounds)


def _count_rounds_to(loss: float, history: list[dict]) -> float:
    return next((line["round"] for line in history if line["holdout_loss"] <= loss), np.inf)


def _show_change(label: str, losses: list, rounds: list) -> None:
    plain, secure = np.transpose(losses)
    worst = max(secure / plain - 1, key=abs)
    medians = [f"{each:g}" for each in np.median(rounds, axis=0)]
    show_row(label, f"{secure.mean() / plain.mean() - 1:+.2%}", f"{worst:+.2%}", *medians)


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


def compare_at_scale() -> None:
    """Print the cost with many sites, and with a large model."""
    show_row("Seconds", "Plain", "Secure", "Ratio", "Plain MB", "Secure MB")
    many = {"topology.kind": "exponential", "topology.nodes": 32, "algorithm.rounds": 20}
    _time_pairs("MNIST, 32 sites", MNIST, many, slowed=[], pairs=3)
    (plain_step, plain_peak), (step, peak) = (
        measure_node_costs(LARGE_WIDTH, each) for each in BOTH_WAYS
    )
    show("10 million parameters: a round's processor time, over plain", f"{step / plain_step:.2f}")
    show("  a node's peak memory, over plain", f"{peak / plain_peak:.2f}")


PARTS = {"loss": compare_losses, "time": compare_times, "scale": compare_at_scale}
