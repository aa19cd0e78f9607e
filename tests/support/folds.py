"""Made-up sites for a cross-validation, and a way to see which rows each fold gives to a split."""

from pathlib import Path

import numpy as np
import pandas as pd

from dsbo_node.data.agent_data import number_agents
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.exact_protocol import ExactTableRelease
from dsbo_node.data.tables.pipeline import TablePipeline
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.base import merge_alone
from launcher.cross_validation.fold_plans import plan_folds
from launcher.terminal.console import ignore_warning


def make_patients(count, seed, task="classification"):
    random = np.random.default_rng(seed)
    age, dose = random.normal(size=(2, count))
    ward = random.choice(["east", "west"], count)
    risk = age - dose / 2 + (ward == "east") - 1
    frame = pd.DataFrame({"age": age, "dose": dose, "ward": ward})
    if task == "classification":
        return frame.assign(y=np.where(risk + random.logistic(size=count) > 0, "yes", "no"))
    if task == "regression":
        return frame.assign(y=risk + random.normal(size=count))
    if task == "counts":
        return frame.assign(y=random.poisson(np.exp(risk / 2 + 1)))
    days = random.exponential(np.exp(-risk))
    return frame.assign(y=(days < 3).astype(int), days=days.clip(max=3))


def write_sites(frames, rounds=10, model="linear", **data):
    """Write a file for each of the sites a, b and so on, and return the run's settings."""
    nodes = {}
    for name, frame in zip("abcd", frames, strict=False):
        frame.to_csv(f"{name}.csv", index=False)
        nodes[name] = {"data": str(Path(f"{name}.csv").absolute())}
    if data.get("task") == "survival":
        data["duration"] = "days"
    return {
        "topology": {"kind": "complete", "nodes": nodes},
        "problem": {"name": "l2-tuning", "params": {"model": model}},
        "data": {"name": "table", **data},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
        "eval_every": rounds,
    }


def split_sites(plan):
    """Return each site's `SiteSplits`, as real nodes would draw them."""
    names = plan.graph.names
    pipeline = TablePipeline(
        run=plan.run,
        settings=plan.run.data,
        agents=number_agents(names, plan.all_nodes_ever),
        everyone=plan.all_nodes_ever,
        release=ExactTableRelease(),
        year=plan.year,
        warn=ignore_warning,
    )
    pipeline.split(merge_alone, names, some_are_trusted=None, min_rows=MIN_ROWS, earlier={})
    return pipeline.sites


def split_folds(settings, folds):
    """Return the sites of each fold."""
    runs = plan_folds(Plan.read(settings), folds, RunFolder(Path()), classes=None)
    return [split_sites(run.plan) for run in runs]


def get_rows(site, *splits):
    """Return the positions in their file of the rows in these splits."""
    return np.concatenate([site.parts[split].rows for split in splits])
