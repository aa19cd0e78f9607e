"""A site that trains on its own rows only, to learn what joining was worth."""

from dataclasses import replace

import torch

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.data.small_numbers import NO_MINIMUM
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.outputs.results import own_scores
from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.checkpoints import Checkpoints
from dsbo_node.engine.start.setup import Setup, measure_splits
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.errors import InputError
from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.graph.timetable import View
from dsbo_node.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.summaries.scores import Scores
from launcher.sim.transport import SimTransport
from launcher.sim.whole import whole_stage
from launcher.terminal.console import ignore


def scores_alone(plan: Plan, folder: RunFolder, name: str) -> Scores:
    """On the very rows of the site's scores.json. Nothing leaves the site, so no noise is added."""
    plan, number = plan.with_settings(privacy=None, compression="none"), plan.index(name)
    alone = replace(plan, graph=plan.graph.among(View((name,))))
    with process_settings(plan.run), torch.no_grad():
        release = choose_release_policy(plan, ledger_path=None)
        builder = SetupBuilder(
            plan, range(number, number + 1), release.setup, ignore, is_real_node=False
        )
        transport = SimTransport(alone.graph, plan.run.seed)
        setup = builder.build(transport, _founding(plan, folder, name), [name])
        runner = _trained(alone, setup if setup.rows.val else _without_tuning(setup), release)
        (found,) = own_scores(setup, runner.kept_point(), runner.kept)
    return found


def _founding(plan: Plan, folder: RunFolder, name: str) -> SharedMetadata:
    """What decided the splits and the preprocessing. Counts of rows become the site's own."""
    private = folder.simulator if folder.is_simulated else folder.node(name).private
    checkpoints = Checkpoints.of_run(private, plan, [folder.furthest().path / RESULT])
    if not (rounds := checkpoints.rounds()) or not rounds[-1]:
        raise InputError(f"{private} has no checkpoint, which says how the rows were split")
    agreed = SharedMetadata.from_snapshot(checkpoints.load(rounds[-1]))
    return replace(agreed, row_counts=None, shapes=None, pinned_norms=None, private_scales=None)


def _without_tuning(setup: Setup) -> Setup:
    """For a site that relied on the others' validation rows. Its training rows only stand in."""
    run = setup.run.model_copy(update={"algorithm": setup.run.algorithm.with_x_frozen()})
    rows, extremes = measure_splits(
        setup.train, setup.train, setup.test, setup.holdout, setup.masses, NO_MINIMUM
    )
    (origin,) = setup.origins
    origin = replace(origin, row_counts=replace(origin.row_counts, val=rows.val))
    return replace(setup, run=run, val=setup.train, rows=rows, extremes=extremes, origins=[origin])


def _trained(plan: Plan, setup: Setup, release: ReleasePolicy) -> RoundRunner:
    run = setup.run
    runner = RoundRunner(whole_stage(plan, setup, release), find_algorithm(run.algorithm), ignore)
    while True:
        if runner.done % run.eval_every == 0:
            metrics = runner.evaluate(is_regular=True)
            if run.stop and run.stop.metric_in(metrics) in metrics:  # the site may lack its rows
                runner.stop_tracker.note(run.stop, metrics, release.compute_noise_margin)
        if runner.is_complete:
            break
        runner.step()
    if not runner.is_evaluated:
        runner.evaluate()
    return runner
