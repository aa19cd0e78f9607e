"""A run keeps its model's loss on each unseen row, so that a baseline can be paired with it later.

The losses stay in the process's private folder. A run with x frozen, in `baselines/frozen`, reads
those of the run that it belongs to. Only sums of the pairs leave a site.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from dsbo_node.common.errors import DsboError
from dsbo_node.data.input_spec import get_target_scaling
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.evaluation.scorer import Scorer, SiteLosses
from dsbo_node.engine.outputs.process_folders import ProcessFolders
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.tensor_files import read_tensors, write_tensors
from dsbo_node.files.durable_storage import write_json
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, ROW_LOSSES
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.paired_losses import PairedLosses


@dataclass(frozen=True)
class UnseenLosses:
    """These are a model's losses on each held site's test rows, or else on its held-out rows.

    Attributes:
        by_site: The losses of each site that has such rows.
        loss_name: What users call the loss, in whose units the losses are.
        round: The round at which the run ended.
        class_weights: The weight of each class in the loss, if it has any.
        rows_at_once: The size of the scorer's blocks, which decides a user's problem's groups.
    """

    by_site: dict[str, SiteLosses]
    loss_name: str
    round: int
    class_weights: list[float]
    rows_at_once: int

    @classmethod
    def compute(
        cls, setup: Setup, point: BilevelIterate, done: int, rows_at_once: int | None = None
    ) -> Self:
        """Score the model that a run has ended with after `done` rounds."""
        scorer = Scorer(setup, for_sending=False, rows_at_once=rows_at_once)
        try:
            by_agent = scorer.compute_losses_by_agent(point, "holdout")
            by_agent |= scorer.compute_losses_by_agent(point, "test")
        except DsboError:  # A user's `upper` has never had to accept test rows.
            by_agent = {}
        loss_name, factor = _name_loss(setup)
        problem = setup.problem
        weights = problem.loss.weights if isinstance(problem, SupervisedProblem) else ()
        by_site = {
            setup.agents[held].name: SiteLosses(factor * own.values, own.groups)
            for held, own in by_agent.items()
        }
        return cls(by_site, loss_name, done, list(weights), scorer.rows_at_once)

    def write(self, private: Path) -> None:
        """Store the losses, with one site's rows after another's."""
        sites = self.by_site.values()
        arrays = {
            "values": np.concatenate([np.zeros(0), *(site.values for site in sites)]),
            "groups": np.concatenate([np.zeros(0, np.int64), *(site.groups for site in sites)]),
        }
        counts = [(name, len(site.values)) for name, site in self.by_site.items()]
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        write_tensors(private / ROW_LOSSES, tensors, vars(self) | {"by_site": counts})

    @classmethod
    def read(cls, private: Path) -> Self | None:
        """Return the losses that a process has stored in this folder, if it has."""
        if not (private / ROW_LOSSES).exists():
            return None
        tensors, header = read_tensors(private / ROW_LOSSES)
        del header["format"]
        values, groups = tensors["values"].numpy(), tensors["groups"].numpy()
        by_site, start = {}, 0
        for name, count in header.pop("by_site"):
            by_site[name] = SiteLosses(values[start : start + count], groups[start : start + count])
            start += count
        return cls(**header, by_site=by_site)

    def pair_with(self, baseline: Self, site: str) -> PairedLosses:
        """Compare the two models at a site. The sums are empty unless both scored the same rows."""
        own, other = self.by_site.get(site), baseline.by_site.get(site)
        if own is None or other is None or not np.array_equal(own.groups, other.groups):
            return PairedLosses()
        return PairedLosses.of(own.values, other.values, own.groups)


def _name_loss(setup: Setup) -> tuple[str, float]:
    """Return the usual name of the problem's loss, and the factor that gives it its usual unit."""
    if not isinstance(setup.problem, SupervisedProblem):
        return "upper loss", 1.0
    loss, rates = setup.problem.loss, setup.data_infos[0].rates
    if loss.class_count:
        return "weighted log loss" if loss.weights else "log loss", 1.0
    if rates is None:
        _, scale = get_target_scaling(setup.input_spec)
        return "mean squared error", 2 * scale**2
    if rates.task == "counts":
        return "Poisson deviance", 2 * rates.scale
    return "survival loss", 1.0


def write_unseen_losses(
    active_view: ActiveView, point: BilevelIterate, done: int, folders: ProcessFolders
) -> dict[str, Any]:
    """Store the model's losses, and return the summary's `tuning` if this run is a baseline.

    Every site of a run with x frozen takes part in the sum, wherever its folder is. It adds nothing
    if it has too few rows, or cannot find the tuned run's losses.
    """
    setup = active_view.setup
    own = UnseenLosses.compute(setup, point, done)
    own.write(folders.private)
    if setup.run.algorithm.moves_x or not active_view.release.shares_exact_scores:
        return {}
    tuned = None
    if tuned_run := folders.run.tuned:
        tuned = UnseenLosses.read(tuned_run.path / folders.private.relative_to(folders.run.path))
    sent = [PairedLosses()]
    for agent in setup.agents:
        pairs = tuned.pair_with(own, agent.name) if tuned else PairedLosses()
        if tuned_run and len(setup.agents) <= MOST_SCORED_AGENTS:
            write_json(folders.run.node(agent.name).tuning, {"sums": asdict(pairs)})
        if pairs.rows >= setup.min_rows:
            sent.append(pairs)
    pooled = active_view.transport.merge(join_all(sent))
    if not tuned:
        return {}
    return {"tuning": {"beside_round": tuned.round, "loss": own.loss_name, "sums": asdict(pooled)}}
