"""This module derives the settings and the folder of each fold from those of the whole run."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import TableData
from dsbo_node.config.fold import MAX_FOLDS, Fold
from dsbo_node.config.section import describe_value
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES
from launcher.cross_validation.fold_folders import get_fold_folder

# A cross-validation has a number of folds, or one fold for each site.
Folds = int | Literal["sites"]

_WITHOUT_FURTHER_OUTPUTS = {
    "report": False,
    "log_to": None,
    "intervals": False,
    "true_hypergradient": False,
}


@dataclass(frozen=True)
class FoldRun:
    """This is one fold as a run of its own."""

    fold: Fold
    plan: Plan
    folder: RunFolder

    @property
    def title(self) -> str:
        title = f"{self.fold.number} of {self.fold.count}"
        return f"{title}, without {self.fold.site}" if self.fold.site else title

    @property
    def has_finished(self) -> bool:
        """Whether the folder holds a finished run with today's settings."""
        if self.folder.status != "finished":
            return False
        return not Plan.stored_in(self.folder).difference_from(self.plan, here="", there="")


def parse_folds(value: object) -> Folds:
    """Read the value of `--cross-validate`, or of the argument `cross_validate`."""
    if isinstance(value, str) and value.lower() == "sites":
        return "sites"
    if isinstance(value, str) and value.isdecimal() and len(value) < 10:
        value = int(value)
    if isinstance(value, numbers.Integral) and 2 <= int(value) <= MAX_FOLDS:
        return int(value)
    expected = f"a number of folds from 2 to {MAX_FOLDS}, or sites"
    raise InputError(f"--cross-validate: expected {expected}; got {describe_value(value)}")


def require_cross_validatable(plan: Plan, folds: Folds, backend: str) -> None:
    """Refuse a cross-validation that cannot work or would mislead, before anything has run."""
    obstacle = plan.run.find_obstacle_to_folds(by_site=folds == "sites")
    if plan.run.fold:
        obstacle = "the run is a fold itself; remove `fold`"
    if not obstacle and folds == "sites":
        obstacle = _find_obstacle_to_leaving_out_sites(plan, backend)
    if obstacle:
        raise InputError(f"{plan.source}: --cross-validate: {obstacle}")


def _find_obstacle_to_leaving_out_sites(plan: Plan, backend: str) -> str | None:
    names, weights = plan.graph.names, plan.run.site_weights
    if backend == "ssh":
        return (
            "`sites` reads a left-out site's file on this machine, but ssh leaves it on its host; "
            "give a number of folds, or run without one site and let it use `dsbo evaluate`"
        )
    if not 2 <= len(names) <= MAX_FOLDS:
        return f"`sites` needs 2 to {MAX_FOLDS} nodes, not {len(names):,}; give a number of folds"
    if sum(weights.get(name) != 0 for name in names) < 2:
        return "only one site has a `weighting` above 0, so none can train without it; raise one"
    if not plan.graph.schedule.is_static_undirected:
        return "`sites` cannot take a node out of a directed or changing graph; use a plain one"
    if plan.run.topology.plans_membership_changes:
        return "`sites` decides itself who takes part; remove `away` and `views`"
    for site in names:
        others = [name for name in names if name != site]
        connected = plan.membership_schedule.largest_connected_view(others).members
        if cut_off := [name for name in others if name not in connected]:
            return (
                f"without {site}, no path joins {connected[0]} and {cut_off[0]}; add edges so "
                "that the graph holds together without any one site, as a ring does"
            )
    return None


def plan_folds(
    plan: Plan, folds: Folds, folder: RunFolder, classes: Sequence[str] | None
) -> list[FoldRun]:
    """Return the folds of the run that `folder` holds, whose model has these classes."""
    sites: Sequence[str | None] = plan.graph.names if folds == "sites" else [None] * folds
    roster = list(plan.all_nodes_ever) if plan.run.divides_rows else []
    runs = []
    for number, site in enumerate(sites, 1):
        fold = Fold(number=number, count=len(sites), site=site, roster=roster)
        record = plan.with_settings(fold=fold, **_WITHOUT_FURTHER_OUTPUTS).to_json()
        record.pop("former_rosters", None)
        if classes:
            _declare_classes(record["run"], plan, classes)
        if site:
            _leave_out_site(record["run"], plan, site)
        runs.append(FoldRun(fold, Plan.from_json(record), get_fold_folder(folder, fold)))
    return runs


def plan_scoring_of_left_out_site(plan: Plan, run: FoldRun) -> Plan:
    """Return the evaluation of a fold's model on the whole training file of its left-out site."""
    record = plan.to_json()
    settings = record["run"]
    own_files = settings["topology"]["nodes"][run.fold.site].get("data")
    files = own_files or settings["data"]
    files.update(test=files["train"], train=None, val=None)
    record["run"] = {
        "topology": {"nodes": {run.fold.site: {"data": own_files}}},
        "data": settings["data"],
        "models": [str(run.folder.path.absolute())],
    }
    # The other nodes' names decide which rows of a divided file are this one's.
    return Plan.from_json(record | {"former_rosters": [plan.all_nodes_ever]})


def _declare_classes(settings: dict[str, Any], plan: Plan, classes: Sequence[str]) -> None:
    """Give a fold all classes, since its training rows may lack one that its test rows have."""
    data = plan.run.data
    assert isinstance(data, TableData)
    if normalise_name(data.target) not in map(normalise_name, data.levels):
        settings["data"]["levels"][data.target] = list(classes)


def _leave_out_site(settings: dict[str, Any], plan: Plan, site: str) -> None:
    """Give the settings the graph of the other sites, which has no edge that the run lacks."""
    topology = settings["topology"]
    nodes = {name: node for name, node in topology["nodes"].items() if name != site}
    settings["topology"] = {
        "nodes": nodes,
        "edges": plan.membership_schedule.edges_among(nodes),
        "weights": plan.graph.weight_rule or "metropolis",
        **{key: topology[key] for key in ("seed", "devices", "links", "hubs") if key in topology},
    }
    # One party holds all files of such a cross-validation, so two sites are no reason to refuse it.
    if len(nodes) < FEWEST_MASKED_SITES:
        settings["secure_aggregation"] = False
    if isinstance(settings.get("weighting"), dict):
        settings["weighting"].pop(site, None)
