"""Made-up visits of patients, and the splits that a run gives them."""

from pathlib import Path

import numpy as np

from dsbo_node.data.agent_data import number_agents
from dsbo_node.data.earlier_splits import EarlierSplits
from dsbo_node.data.tables.loader import TableLoader
from dsbo_node.data.tables.splits.assignment import SplitAssigner
from dsbo_node.planning.plan import Plan
from tests.support.files import table

SPLITS = ("train", "val", "holdout", "test")


def write_visits(path="a.csv", seed=0, **columns):
    """Write these columns beside a feature and a target, which are both random."""
    random = np.random.default_rng(seed)
    count = len(next(iter(columns.values())))
    x, y = random.normal(size=count).round(6), random.integers(2, size=count)
    Path(path).write_text(table(x=x, y=y, **columns), newline="")
    return path


def make_patients(count=100, most_visits=8, seed=0):
    """Return the patient of each visit, in no order."""
    random = np.random.default_rng(seed)
    names = np.array([f"p{number}" for number in range(count)])
    return random.permutation(names.repeat(random.integers(1, most_visits + 1, count)))


def make_settings(files="a.csv", nodes=None, problem="l2-tuning", **data):
    """One site has the files, unless they are divided among so many `nodes`."""
    return {
        "topology": {"kind": "path", "nodes": nodes or {"a": {"data": files}}},
        "problem": {"name": problem},
        "data": {"name": "table", **({"train": files} if nodes else {}), **data},
        "algorithm": {"name": "dsgda-local", "rounds": 2},
    }


def assign(settings, *, min_rows=10, earlier=(), protects_each_row=False, trusted=None, warn=print):
    """Return all sites' splits. `earlier` has those of the run that this one starts from."""
    run = Plan.read(settings).run
    names = list(run.topology.nodes)
    assigner = SplitAssigner(
        tables=TableLoader(run.data, run.topology, protects_each_row=protects_each_row).read(),
        run=run,
        settings=run.data,
        agents=number_agents(names, names),
        everyone=names,
        protects_each_row=protects_each_row,
        warn=warn,
    )
    records = {site.agent.name: EarlierSplits(site.record, True) for site in earlier}
    return assigner.assign(some_are_trusted=trusted, min_rows=min_rows, earlier=records)


def collect(sites, cells):
    """Return by split the cells of all sites' rows, and check that each row is in one split."""
    rows = {split: np.concatenate([site.parts[split].rows for site in sites]) for split in SPLITS}
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(cells)))
    return {split: np.asarray(cells)[own] for split, own in rows.items()}


def require_apart(cells_by_split):
    distinct = [set(cells) for cells in cells_by_split.values()]
    assert sum(map(len, distinct)) == len(set().union(*distinct))
