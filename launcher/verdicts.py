"""Whether tuning helped, and whether joining did."""

import math
from dataclasses import dataclass

from dsbo_node.doubts import ERRORS, UNFITTED_SPLITS
from dsbo_node.errors import DsboError
from dsbo_node.folders import NodeFolder, RunFolder
from dsbo_node.history import Metrics
from dsbo_node.plan import Plan
from dsbo_node.storage import read_json
from launcher import formatting
from launcher.baselines.frozen_x import plan_with_x_frozen
from launcher.results.result import Result

_SCORES = [
    *(f"{split}_{score}" for split in UNFITTED_SPLITS for score in ("accuracy", "r2")),
    "holdout_loss",
]
_ALSO = ("balanced_accuracy", "auc")


@dataclass(frozen=True)
class Contrast:
    """The run's scores beside a baseline's, on the same rows, which neither was fitted on."""

    ours: Metrics
    theirs: Metrics
    baseline: str  # as in "against 80% with x frozen"

    @property
    def names(self) -> list[str]:
        """The first one decides."""
        others = (f"{split}_{score}" for split in UNFITTED_SPLITS for score in _ALSO)
        both = self.ours.keys() & self.theirs.keys()
        names = [name for name in dict.fromkeys([*_SCORES, *others]) if name in both]
        return sorted(names, key=lambda name: UNFITTED_SPLITS.index(name.partition("_")[0]))

    @property
    def sign(self) -> int:
        """0 where chance could explain the gap. Shared rows make that cautious."""
        name = self.names[0]
        gain = (self.ours[name] - self.theirs[name]) * (-1 if name.endswith("loss") else 1)
        error = math.hypot(*(each.get(f"{name}_se", math.inf) for each in (self.ours, self.theirs)))
        return 0 if abs(gain) <= ERRORS * error else 1 if gain > 0 else -1

    @property
    def verdict(self) -> str:
        if not self.names:
            return "Unknown: there are no test or held-out rows to judge by"
        name, answer = self.names[0], {1: "Yes", 0: "No clear difference", -1: "No, it did harm"}
        ours, theirs = (formatting.metric(name, each[name]) for each in (self.ours, self.theirs))
        label = name.replace("_", " ")
        return f"{answer[self.sign]}: {label} is {ours}, against {theirs} {self.baseline}"


def frozen_run(folder: RunFolder, plan: Plan) -> Result | None:
    """If it has finished, and is still this run's twin: that may have been extended since."""
    source = folder.frozen.furthest()
    try:
        result = Result(source.path)
        if result.summary.get("status") != "finished":
            return None
        expected, found = plan_with_x_frozen(plan), Plan.read(source.settings)
    except DsboError:  # as where there is no such run
        return None
    return result if expected and not found.difference_from(expected, "", "") else None


def against_frozen(summary: Metrics, frozen: Result | None) -> Contrast | None:
    if not frozen or summary.get("status") != "finished":
        return None
    return Contrast(summary["metrics"], frozen.summary["metrics"], "with x frozen")


def against_alone(summary: Metrics, site: NodeFolder) -> Contrast | str | None:
    """A text says why the site could not train alone."""
    alone = read_json(site.scores_alone)
    if not alone or alone["beside_round"] != summary.get("rounds"):
        return None
    if "error" in alone:
        return str(alone["error"])
    return Contrast(read_json(site.scores) or {}, alone["scores"], "alone")


def describe_verdicts(folder: RunFolder, plan: Plan) -> str:
    summary = read_json(folder.summary) or {}
    contrasts = {"Did tuning help?": against_frozen(summary, frozen_run(folder, plan))} | {
        f"Did joining help {name}?": against_alone(summary, folder.node(name))
        for name in folder.sites_here()
    }
    return "\n".join(
        f"{question} {found.verdict}."
        for question, found in contrasts.items()
        if isinstance(found, Contrast)
    )
