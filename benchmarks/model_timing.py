"""This benchmark times real nodes against federated XGBoost, on slow links and on loopback.

Our clock starts when all nodes are linked and have read their files. It is the time of day, so it
counts the set-up and every evaluation, and so do the relays' bytes. A run reports no test loss, so
the round that reaches XGBoost's is found in the simulator, on a run with the same seed.
"""

import math
import multiprocessing
import sys
import time
from dataclasses import dataclass
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np

from benchmarks.harness import in_process, show, show_row, started
from benchmarks.peer_predictions import time_federated_xgboost
from benchmarks.slow_network import LATENCY, find_last_time, find_ready_time, slow_nodes
from benchmarks.studies import LINEAR, Study, write_study
from benchmarks.table_splits import choose_seeds, choose_tables, deal_at_random, divide_by_site
from dsbo_node.problems.builtin.additive_tuning import AdditiveTuning

TIMED_TABLES = ("adult", "diamonds", "magic")
MEGABYTE = 1e6


@dataclass(frozen=True)
class Milestone:
    """A milestone says what a run had spent when all its nodes had finished one evaluation.

    Attributes:
        metrics: That evaluation's line of metrics.jsonl.
        seconds: The time since the nodes were linked and had read their files.
        evaluation_seconds: The part of that time which the run's own clock leaves out.
        bytes: What the relays had passed, if there are any.
    """

    metrics: dict
    seconds: float
    evaluation_seconds: float
    bytes: float


NEVER = Milestone({"round": math.inf}, seconds=math.inf, evaluation_seconds=0.0, bytes=math.inf)


def measure_times() -> None:
    if names := choose_tables(TIMED_TABLES):
        _compare_on_slow_links(names)
        _compare_on_loopback(names)
    if choose_tables(["heart"]):
        _compare_on_heart()


def _compare_on_slow_links(names: list[str]) -> None:
    times_sooner, byte_shares = [], []
    ours = ("Our round", "Our seconds", "Evaluating", "Our MB")
    show_row("50 ms, 100 Mbit/s", "XGBoost's s", "Its MB", *ours, "Times sooner", "Our MB / its")
    for name in names:
        trials = [_race_to_final_loss(name, seed) for seed in choose_seeds()]
        means = np.mean(trials, axis=0)
        their_seconds, their_megabytes, _, seconds, _, megabytes = means
        times_sooner.append(their_seconds / seconds)
        byte_shares.append(megabytes / their_megabytes)
        show_row(name, *means, times_sooner[-1], byte_shares[-1])
    mean = geometric_mean(times_sooner) if all(times_sooner) else 0.0
    show("Times sooner: the geometric mean", f"{mean:.1f}", "at least 5, and 10 if possible")
    figure = f"{geometric_mean(byte_shares):.2f}; {max(byte_shares):.2f}"
    show("Our bytes over its: the geometric mean; the worst", figure, "at most 0.5")


def _race_to_final_loss(name: str, seed: int) -> tuple[float, ...]:
    """Return XGBoost's costs, and ours until our test loss is as low as its final one."""
    split = deal_at_random(name, seed)
    predictions, theirs = time_federated_xgboost(split, LATENCY)
    sent = multiprocessing.Value("q", 0)
    with write_study(split) as study:
        simulated = _simulate_until_as_good(study, predictions)
        with slow_nodes(len(study.nodes), sent) as relays:
            addresses = {
                f"topology.nodes.{node}.{key}": address
                for node, relay in zip(study.nodes, relays.values(), strict=True)
                for key, address in relay.items()
            }
            milestones = _run_nodes(study, addresses, sent)
    first = NEVER
    if simulated:
        (first,) = (each for each in milestones if each.metrics["round"] == simulated["round"])
        gap = first.metrics["holdout_loss"] / simulated["holdout_loss"] - 1
        show(f"  {name}, seed {seed}: held-out loss, nodes against simulator", f"{gap:+.3%}")
    return (
        theirs["seconds"],
        theirs["bytes"] / MEGABYTE,
        first.metrics["round"],
        first.seconds,
        first.evaluation_seconds,
        first.bytes / MEGABYTE,
    )


def measure_row_loss(problem, x, y, batch) -> dict:
    """Stand in for a problem's `metrics`, since a run reports no test loss."""
    return {"row_loss": problem.row_losses(x, y, batch).mean()}


def _simulate_until_as_good(study: Study, predictions: np.ndarray) -> dict | None:
    """Return the first line of metrics whose test loss is as low as that of these predictions."""
    split = study.split
    with patch.object(AdditiveTuning, "metrics", measure_row_loss):
        settings = {"seed": split.seed} | _name_test_files(study)
        lines = in_process(study.run_file, settings).metrics
    # A regression's loss is that of the standardised target, so R² stands in for it.
    if split.is_regression:
        r2 = split.compute_score(predictions)
        return next((line for line in lines if line["test_r2"] >= r2), None)
    loss = split.compute_losses(predictions).mean()
    return next((line for line in lines if line["test_row_loss"] <= loss), None)


def _name_test_files(study: Study) -> dict:
    """Return the settings that give each node its test file beside its training file."""
    parts = ("train", "test")
    return {
        f"topology.nodes.{node}.data": {part: str(study.get_file(node, part)) for part in parts}
        for node in study.nodes
    }


def _compare_on_loopback(names: list[str]) -> None:
    ratios = []
    show_row("Loopback", "XGBoost's s", "Our seconds", "Evaluating", "Ours / its")
    for name in names:
        trials = []
        for seed in choose_seeds():
            split = deal_at_random(name, seed)
            _, theirs = time_federated_xgboost(split, latency=0.0)
            with write_study(split) as study:
                last = _run_nodes(study, {})[-1]
            trials.append((theirs["seconds"], last.seconds, last.evaluation_seconds))
        their_seconds, seconds, evaluation_seconds = np.mean(trials, axis=0)
        ratios.append(seconds / their_seconds)
        show_row(name, their_seconds, seconds, evaluation_seconds, ratios[-1])
    figure = f"{geometric_mean(ratios):.1f}; {max(ratios):.1f}"
    show("All our rounds over its training: geometric mean; worst", figure, "at most 5")


def _compare_on_heart() -> None:
    trials = []
    for seed in choose_seeds():
        with write_study(divide_by_site("heart", seed)) as study:
            trials.append([_run_nodes(study, changes)[-1].seconds for changes in ({}, LINEAR)])
    ours, linear = np.mean(trials, axis=0)
    show("Heart on loopback: ours; linear", f"{ours:.2f} s; {linear:.2f} s")
    show("  ratio", f"{ours / linear:.1f}", "at most 3")


def _run_nodes(study: Study, changes: dict, sent=None) -> list[Milestone]:
    """Run real nodes, and return a milestone for each evaluation. `sent` is the relays' count."""
    settings = {"seed": study.split.seed} | changes
    sample_times, sample_bytes = [], []
    with started(study.run_file, settings) as (process, folder):
        while process.poll() is None:
            time.sleep(0.02)
            sample_times.append(time.time())
            sample_bytes.append(sent.value if sent else 0)
        if process.returncode:
            sys.exit(f"dsbo run failed with {settings}")
        ready, first_round = find_ready_time(folder), find_last_time(folder, "started")
        lines, milestones = folder.read_metrics(), []
        for line in lines:
            now = find_last_time(folder, f"evaluated round={line['round']}")
            training_seconds = line["seconds"] - lines[0]["seconds"]
            milestone = Milestone(
                metrics=line,
                seconds=now - ready,
                evaluation_seconds=now - first_round - training_seconds,
                bytes=np.interp(now, sample_times, sample_bytes),
            )
            milestones.append(milestone)
    return milestones
