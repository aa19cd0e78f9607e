"""This benchmark times real nodes against federated XGBoost, on slow links and on loopback.

Our clock starts when all nodes are linked and have read their files. It is the time of day, so it
counts the set-up and every evaluation, and so do the relays' bytes.
"""

import math
import multiprocessing
import sys
import time
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import show, show_row, started
from benchmarks.peer_predictions import time_federated_xgboost
from benchmarks.slow_network import LATENCY, find_last_time, find_ready_time, slow_nodes
from benchmarks.studies import LINEAR, Study, write_study
from benchmarks.table_splits import choose_seeds, choose_tables, deal_at_random, divide_by_site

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
    with write_study(split) as study, slow_nodes(len(study.nodes), sent) as relays:
        milestones = _run_nodes(study, {}, list(relays.values()), sent)
    # A regression's `test_loss` is that of the standardised target, so R² stands in for it.
    if split.is_regression:
        r2 = split.compute_score(predictions)
        reached = [each for each in milestones if each.metrics["test_r2"] >= r2]
    else:
        loss = split.compute_losses(predictions).mean()
        reached = [each for each in milestones if each.metrics["test_loss"] <= loss]
    first = reached[0] if reached else NEVER
    return (
        theirs["seconds"],
        theirs["bytes"] / MEGABYTE,
        first.metrics["round"],
        first.seconds,
        first.evaluation_seconds,
        first.bytes / MEGABYTE,
    )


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


def _run_nodes(study: Study, changes: dict, relays: list[dict] = (), sent=None) -> list[Milestone]:
    """Run real nodes that also score their test rows, and return a milestone for each evaluation.

    `relays` has each node's addresses, and `sent` is the relays' count of bytes.
    """
    settings = {"seed": study.split.seed} | changes
    for site, node in enumerate(study.nodes):
        files = {part: str(study.get_file(node, part)) for part in ("train", "test")}
        settings[f"topology.nodes.{node}"] = {"data": files} | (relays[site] if relays else {})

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
