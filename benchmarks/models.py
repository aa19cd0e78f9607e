"""These benchmarks compare our models' test losses with the peers'.

Losses are kept as an array for each split, with a loss for each test row, so that two models can be
compared row by row.
"""

from collections import defaultdict
from statistics import geometric_mean

import numpy as np
import pandas as pd

from benchmarks.harness import show, show_row
from benchmarks.model_timing import measure_times
from benchmarks.peer_predictions import predict_alone, predict_federated_xgboost, predict_pooled
from benchmarks.studies import ADDITIVE, LINEAR, SHARED_ONLY, Study, write_study
from benchmarks.table_splits import (
    DEALT_TABLES,
    NATURAL_SITES,
    Split,
    choose_seeds,
    choose_tables,
    deal_at_random,
    divide_by_site,
)

Losses = list[np.ndarray]

POOLED_MODELS = (
    "Ours",
    "additive",
    "linear",
    "LightGBM",
    "CatBoost",
    "Own LightGBM",
    "Fed. XGBoost",
)
LARGEST_SHIFT = 8  # of `log_l2`, in either direction


def compare_with_pooled() -> None:
    """Print each model's loss over pooled LightGBM's, and then its scores."""
    ratios, scores, accuracies, tables_behind_linear = {}, {}, {}, []
    show_row("Loss over LightGBM's", *POOLED_MODELS, "Ours − linear", "Its error")
    for name in choose_tables(DEALT_TABLES):
        losses, own_scores, own_accuracies = defaultdict(list), defaultdict(list), defaultdict(list)
        for seed in choose_seeds():
            split = deal_at_random(name, seed)
            for model, predictions in zip(POOLED_MODELS, _predict_by_all(split), strict=True):
                losses[model].append(split.compute_losses(predictions))
                own_scores[model].append(split.compute_score(predictions))
                if not split.is_regression:
                    own_accuracies[model].append(split.compute_accuracy(predictions))
        scores[name], accuracies[name] = own_scores, own_accuracies
        unit = np.mean(losses["LightGBM"])
        ratios[name] = {model: np.mean(losses[model]) / unit for model in POOLED_MODELS}
        gap, error = _compare_by_row(losses["Ours"], losses["linear"])
        if gap > error:
            tables_behind_linear.append(name)
        show_row(name, *ratios[name].values(), gap / unit, error / unit)
    if not ratios:
        return

    by_model = pd.DataFrame(ratios).T
    means = by_model.apply(geometric_mean)
    show_row("Geometric mean", *means)
    show("Ours: the geometric mean", f"{means['Ours']:.3f}", "at most 1.00, and 0.95 if possible")
    show("Ours: the worst table", f"{by_model['Ours'].max():.3f}", "at most 1.07")
    show("Behind linear by over a standard error", _list_names(tables_behind_linear), "none")
    show("additive: the geometric mean", f"{means['additive']:.3f}", "at most 1.2")
    for title, by_table in (("AUC, or R²", scores), ("Accuracy", accuracies)):
        show_row(title, *POOLED_MODELS)
        for name, figures in by_table.items():
            if figures:
                show_row(name, *map(np.mean, figures.values()))


def _predict_by_all(split: Split) -> list[np.ndarray]:
    """Return the predictions of each of `POOLED_MODELS`."""
    with write_study(split) as study:
        ours = [study.simulate(changes)[0] for changes in ({}, ADDITIVE, LINEAR)]
    return [
        *ours,
        predict_pooled(split, "lightgbm"),
        predict_pooled(split, "catboost"),
        predict_alone(split, "lightgbm"),
        predict_federated_xgboost(split),
    ]


def compare_with_one_penalty() -> None:
    """Print the loss of `additive` with tuned penalties, and with the best single one.

    Neither has site effects, since `log_l2` does not shift their penalties.
    """
    names, wins = choose_tables(DEALT_TABLES), 0
    show_row("Loss over LightGBM's", "Tuned", "One penalty", "Difference", "Its error", "log_l2")
    for name in names:
        tuned, single, lightgbm, shifts = [], [], [], []
        for seed in choose_seeds():
            split = deal_at_random(name, seed)
            with write_study(split) as study:
                tuned.append(split.compute_losses(study.simulate(ADDITIVE | SHARED_ONLY)[0]))
                shift, predictions = _search_one_penalty(study)
            single.append(split.compute_losses(predictions))
            lightgbm.append(split.compute_losses(predict_pooled(split, "lightgbm")))
            shifts.append(str(shift))
        gap, error = _compare_by_row(tuned, single)
        wins += gap < 0
        figures = np.array([np.mean(tuned), np.mean(single), gap, error]) / np.mean(lightgbm)
        show_row(name, *figures, ", ".join(shifts))
    show("Tables on which tuning wins", f"{wins} of {len(names)}", "at least 6 of 9")


def _search_one_penalty(study: Study) -> tuple[int, np.ndarray]:
    """Return the whole `log_l2` with the lowest held-out loss, and that run's predictions.

    The search walks from 0 until both neighbours of the best value are worse.
    """
    predictions, held_out_losses = {}, {}
    untried = [0]
    while untried:
        shift = untried[0]
        frozen = {"algorithm.eta_x": 0, "problem.params.log_l2": shift}
        predictions[shift], metrics = study.simulate(ADDITIVE | SHARED_ONLY | frozen)
        held_out_losses[shift] = metrics["holdout_loss"]
        best = min(held_out_losses, key=held_out_losses.get)
        neighbours = [each for each in (best - 1, best + 1) if abs(each) <= LARGEST_SHIFT]
        untried = [each for each in neighbours if each not in predictions]
    return best, predictions[best]


def compare_with_sites_alone() -> None:
    """Print the losses on natural sites. A squared error is divided by the target's variance."""
    for name in choose_tables(NATURAL_SITES):
        by_site = defaultdict(lambda: defaultdict(list))
        for seed in choose_seeds():
            split = divide_by_site(name, seed)
            with write_study(split) as study:
                predictions = {
                    "Ours": study.simulate({})[0],
                    "Shared": study.simulate(SHARED_ONLY)[0],
                    "Own linear": predict_alone(split, "linear"),
                    "Own LightGBM": predict_alone(split, "lightgbm"),
                }
            unit = split.targets.var() if split.is_regression else 1.0
            for model, values in predictions.items():
                losses = split.compute_losses(values) / unit
                for number, site in enumerate(split.site_names):
                    by_site[site][model].append(losses[split.test_sites == number])
        _show_sites(name, by_site)


def _show_sites(name: str, by_site: dict[str, dict[str, Losses]]) -> None:
    mean_losses = pd.DataFrame(by_site).T.map(np.mean)
    worse_off = []
    show_row(f"Loss on {name}", *mean_losses.columns, "Ours − alone", "Its error")
    for site, losses in by_site.items():
        better_alone = mean_losses.loc[site, ["Own linear", "Own LightGBM"]].idxmin()
        gap, error = _compare_by_row(losses["Ours"], losses[better_alone])
        if gap > 2 * error:
            worse_off.append(site)
        show_row(site, *mean_losses.loc[site], gap, error)
    means = mean_losses.mean()
    show_row("The sites' mean", *means)
    over_best = means["Ours"] / means.drop("Ours").min()
    show("Ours over the best of the other three", f"{over_best:.3f}", "below 1")
    show("Worse than alone by over two standard errors", _list_names(worse_off), "none")


def _compare_by_row(ours: Losses, theirs: Losses) -> tuple[float, float]:
    """Return the mean of our loss minus theirs, and its standard error.

    The splits count as independent. Their test rows overlap, so the error is a little too small.
    """
    gaps = np.subtract(ours, theirs)
    return gaps.mean(), gaps.std(ddof=1) / np.sqrt(gaps.size)


def _list_names(names: list[str]) -> str:
    return ", ".join(names) or "none"


PARTS = {
    "pooled": compare_with_pooled,
    "tuning": compare_with_one_penalty,
    "sites": compare_with_sites_alone,
    "time": measure_times,
}
