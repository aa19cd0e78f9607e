"""These benchmarks ask `--baselines` questions whose answers are known."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dsbo
from benchmarks.harness import show, show_row
from benchmarks.real_tables import SITES, data_folder
from benchmarks.table_splits import choose_seeds
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.paired_losses import Verdict
from launcher.baselines.baseline_comparison import (
    BaselineComparison,
    average_over_sites,
    compare_site_with_frozen_x,
    compare_with_frozen_x,
    compare_with_sites_alone,
    find_frozen_x_run,
)

AS_INIT_WRITES = {"model": "auto", "site_effects": True}
FEATURES = 10
SMALL_COUNTRY = 1000  # A small country has fewer rows.


@dataclass(frozen=True)
class Verdicts:
    """These are all that one run with `--baselines` gives, and what they have cost."""

    tuning: BaselineComparison
    tuning_by_site: list[BaselineComparison]
    joining: dict[str, BaselineComparison]
    plain_seconds: float
    baseline_seconds: float

    @property
    def cost(self) -> str:
        total = self.plain_seconds + self.baseline_seconds
        return f"{total:.0f} s, {total / self.plain_seconds:.0f}x"


def judge(tables: Mapping[str, pd.DataFrame], target: str, params: dict, seed: int) -> Verdicts:
    """Run in the simulator, and then add the baselines. Times are this process's CPU seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        nodes = {site: {"data": f"{scratch}/{site}.csv"} for site in tables}
        for site, table in tables.items():
            table.to_csv(nodes[site]["data"], index=False)
        settings = {
            "topology": {"kind": "ring", "nodes": nodes},
            "problem": {"name": "l2-tuning", "params": params},
            "data": {"name": "table", "target": target},
            "algorithm": {"name": "dsgda-local"},
            "seed": seed,
            "report": False,
        }
        folder, seconds = RunFolder(Path(scratch, "out")), []
        for is_second in (False, True):
            began = time.process_time()
            options = {"resume": is_second, "baselines": is_second}
            result = dsbo.run(settings, backend="sim", out=folder.path, quiet=True, **options)
            seconds.append(time.process_time() - began)
        frozen = find_frozen_x_run(folder, Plan.stored_in(folder))
        tuning = compare_with_frozen_x(result.summary, frozen)
        by_site = [compare_site_with_frozen_x(tuning, folder, site) for site in tables]
        return Verdicts(tuning, by_site, compare_with_sites_alone(folder), *seconds)


def draw_identical_sites(seed: int, rows: int) -> dict[str, pd.DataFrame]:
    """Draw every site's rows from one logistic model, in which all features matter alike."""
    random = np.random.default_rng(seed)
    slopes = random.choice([-0.5, 0.5], FEATURES)
    tables = {}
    for site in range(SITES):
        features = random.normal(size=(rows, FEATURES))
        labels = np.where(features @ slopes + random.logistic(size=rows) > 0, "yes", "no")
        tables[f"site-{site}"] = pd.DataFrame(features).add_prefix("c").assign(label=labels)
    return tables


def find_harm() -> None:
    """Reverse the labels of one of four sites, which a linear model cannot make up for."""
    seeds = choose_seeds(range(10))
    at_reversed = at_others = 0
    for seed in seeds:
        tables = draw_identical_sites(seed, 1000)
        tables["site-0"]["label"] = tables["site-0"]["label"].map({"yes": "no", "no": "yes"})
        harmed = [
            each.verdict is Verdict.WORSE
            for each in judge(tables, "label", {}, seed).joining.values()
        ]
        at_reversed += harmed[0]
        at_others += sum(harmed[1:])
    show("Harm is named at the reversed site", f"{at_reversed} of {len(seeds)}", "always")
    show("Harm is named at the other sites", f"{at_others} of {(SITES - 1) * len(seeds)}")


def _cross_validate_scikit_learn(table: pd.DataFrame, seed: int) -> float:
    """Return the log loss of a site's own linear model, with a penalty by cross-validation."""
    features = pd.get_dummies(table.drop(columns="outcome"), dtype=float)
    model = LogisticRegressionCV(
        Cs=np.logspace(-3, 0, 7),
        cv=3,
        scoring="neg_log_loss",
        l1_ratios=(0,),
        use_legacy_attributes=False,
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    pipeline = make_pipeline(StandardScaler(), model)
    found = cross_val_predict(
        pipeline, features, table["outcome"], cv=folds, method="predict_proba"
    )
    return log_loss(table["outcome"], found)


def judge_stroke() -> None:
    """Print each country's verdict, and beside its own model the one that scikit-learn fits."""
    rows = pd.read_csv(data_folder("tables") / "stroke.csv")
    tables = {name: own.drop(columns="COUNTRY") for name, own in rows.groupby("COUNTRY")}
    small = [name for name, table in tables.items() if len(table) < SMALL_COUNTRY]
    for seed in choose_seeds():
        found = judge(tables, "outcome", AS_INIT_WRITES, seed)
        show_row(f"Stroke, seed {seed}", "Together", "Alone", "scikit-learn", "Gain", "Its error")
        for name, each in found.joining.items():
            losses, peer = each.losses, _cross_validate_scikit_learn(tables[name], seed)
            figures = losses.loss, losses.reference_loss, peer, losses.gain, losses.standard_error
            show_row(f"{name}, {losses.rows:,} rows", *figures, each.verdict.value)
        helped = sum(found.joining[name].verdict is Verdict.BETTER for name in small)
        show("Small countries that joining helped", f"{helped} of {len(small)}", "most")
        of_small = average_over_sites({name: found.joining[name] for name in small})
        show("Their average", of_small.describe())
        show("The average site", average_over_sites(found.joining).describe())
        show("Tuning", found.tuning.describe())
        show("Time with --baselines, and over a plain run's", found.cost)


PARTS = {"reversed": find_harm, "stroke": judge_stroke}
