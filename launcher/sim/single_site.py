"""This module trains a site on its own rows only, to learn what joining the others was worth."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from dsbo_node.common.errors import InputError
from dsbo_node.config.problem import ProblemSettings
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.engine.data_release.non_private import NonPrivateReleasePolicy
from dsbo_node.engine.hooks.catalog import build_training_hooks
from dsbo_node.engine.outputs.score_files import compute_own_scores
from dsbo_node.engine.outputs.unseen_losses import UnseenLosses
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.start.setup import Setup, measure_splits
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.state.checkpoint_folder import CheckpointFolder
from dsbo_node.engine.trainer import Trainer
from dsbo_node.graph.membership_schedule import View
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.run_directory.layout import RESULT, ROW_LOSSES, RunFolder
from dsbo_node.summaries.paired_losses import PairedLosses
from dsbo_node.summaries.scores import Scores
from launcher.sim.dry_run import start_runner
from launcher.sim.transport import SimTransport
from launcher.terminal.console import ignore_warning


@dataclass(frozen=True)
class SiteAlone:
    """This is how a site's own model does. In `losses` it is the reference for the run's model."""

    scores: Scores
    losses: PairedLosses
    loss_name: str


def train_single_site(plan: Plan, folder: RunFolder, name: str) -> SiteAlone:
    """Train one site of a finished run alone, and score it on the rows of its scores.json.

    Nothing leaves the site, so no noise is added even if the run was private.
    """
    private = folder.simulator if folder.is_simulated else folder.node(name).private
    together = UnseenLosses.read(private)
    if together is None:
        raise InputError(f"{private} has no {ROW_LOSSES}; repeat the run's command with --resume")
    plan = plan.with_settings(privacy=None, compression="none", secure_aggregation=False)
    release = NonPrivateReleasePolicy()
    held = range(plan.index(name), plan.index(name) + 1)
    single_plan = replace(plan, graph=plan.graph.subgraph(View((name,))))

    def set_up(problem: ProblemSettings) -> Setup:
        own_plan = plan.with_settings(problem=problem)
        builder = SetupBuilder(own_plan, held, release.setup, ignore_warning, is_real_node=False)
        transport = SimTransport(single_plan.graph, plan.run.seed)
        return builder.build(transport, _read_metadata(plan, folder, private), [name])

    with process_settings(plan.run), torch.no_grad():
        setup = set_up(plan.run.problem)
        if not setup.split_totals.val:  # The site cannot tune, so it needs a sensible penalty.
            setup = set_up(plan.run.problem_without_tuning)
        if isinstance(setup.problem, SupervisedProblem):
            # Weights from the site's own numbers of rows would make its loss another one.
            setup.problem.loss = replace(setup.problem.loss, weights=tuple(together.class_weights))
        trainable = setup if setup.split_totals.val else _freeze_x(setup)
        runner = start_runner(single_plan, trainable, release, ignore_warning)
        trainer = Trainer(runner, build_training_hooks(runner))
        trainer.run_rounds()
        model = trainer.select_model()
        (scores,) = compute_own_scores(setup, model)
        alone = UnseenLosses.compute(setup, model.point, runner.done, together.rows_at_once)
    return SiteAlone(scores, together.pair_with(alone, name), together.loss_name)


def _read_metadata(plan: Plan, folder: RunFolder, private: Path) -> SharedMetadata:
    """Return what decided the run's splits and preprocessing.

    The site counts its rows anew. It also finds its own knots and pairs, and decides for itself on
    a network, since the run's were learned from the other sites' rows.
    """
    checkpoints = CheckpointFolder.of_run(private, plan, [folder.furthest().path / RESULT])
    newest_round = max(checkpoints.rounds(), default=0)
    if not newest_round:
        raise InputError(f"{private} has no checkpoint, which says how the rows were split")
    agreed = SharedMetadata.from_snapshot(checkpoints.load(newest_round))
    return replace(
        agreed, row_counts=None, basis=None, shapes=None, pinned_norms=None, private_scales=None
    )


def _freeze_x(setup: Setup) -> Setup:
    """Return a set-up without tuning, for a site that relied on the others' validation rows.

    An algorithm needs such rows even so, and the training rows stand in for them.
    """
    run = setup.run.model_copy(update={"algorithm": setup.run.algorithm.with_x_frozen()})
    rows, extremes = measure_splits(
        setup.train, setup.train, setup.test, setup.holdout, setup.masses, NO_MINIMUM
    )
    (info,) = setup.data_infos
    info = replace(info, row_counts=replace(info.row_counts, val=rows.val))
    return replace(
        setup, run=run, val=setup.train, split_totals=rows, extremes=extremes, data_infos=[info]
    )
