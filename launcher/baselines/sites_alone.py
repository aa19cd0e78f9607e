"""This baseline trains each site on its own rows only, to show whether joining helped."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from dsbo_node.common.errors import DsboError, InputError, as_user_error
from dsbo_node.files.durable_storage import read_json, write_json
from dsbo_node.planning.plan import Plan, read_run_record
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.paired_losses import PairedLosses
from launcher.baselines.cross_fitting import choose_folds, has_finished, needs_more_rows
from launcher.cross_validation.fold_plans import FoldRun
from launcher.inputs.trusted_code_resolver import TrustedCodeResolver
from launcher.results.result import Result
from launcher.terminal.console import Console


def train_sites_alone(
    folder: RunFolder,
    names: Sequence[str],
    console: Console,
    trust_code: bool = False,
    run_folds: Callable[[Sequence[FoldRun]], None] | None = None,
) -> None:
    """Train these sites of a finished run one after another, in this process.

    Each site's comparison with the run, or the error that it met, is written to its private folder.
    Sites that were not members at the end, or whose own scores are not here, are left out. If a
    site needs folds that have not finished, `run_folds` is called once to run them.
    """
    from launcher.sim.single_site import train_single_site  # This imports torch.

    newest = folder.furthest()
    plan = Plan.stored_in(newest)
    summary = Result(newest.path).summary
    if summary.get("status") != "finished":
        raise InputError(f"the run in {folder.path} has not finished; resume it first")
    record = read_run_record(newest.settings) or {}
    # This object owns any temporary copy of the code, so it must live until all have trained.
    code = TrustedCodeResolver(newest.path, record["identity"], trust_code)

    def with_trusted_code(stored: Plan) -> Plan:
        return replace(stored, run=code.with_algorithm(code.with_problem(stored.run)))

    trusted_plan = with_trusted_code(plan)
    undecided = {}
    for name in _choose_sites(folder, names, summary.get("members", plan.graph.names), console):
        console.note(f"Training {name} alone")
        outcome = {"beside_round": summary["rounds"]}
        try:
            alone = train_single_site(trusted_plan, folder, name)
        except DsboError as error:
            outcome["error"] = str(as_user_error(error, plan.source))
            console.warn(f"{name} cannot train alone: {outcome['error']}")
        else:
            outcome |= {
                "scores": alone.scores,
                "loss": alone.loss_name,
                "sums": asdict(alone.losses),
            }
            if needs_more_rows(alone.losses):
                undecided[name] = outcome
        write_json(folder.node(name).scores_alone, outcome)

    folds = choose_folds(plan, folder) if undecided else []
    if run_folds and not all(map(has_finished, folds)):
        run_folds(folds)
    if not folds or not all(map(has_finished, folds)):
        return
    folds = [replace(fold, plan=with_trusted_code(fold.plan)) for fold in folds]
    for name, outcome in undecided.items():
        console.note(f"Training {name} alone in each fold")
        losses = _compare_in_folds(folds, name, console)
        if losses.rows > outcome["sums"]["rows"]:
            outcome |= {"sums": asdict(losses), "folds": len(folds)}
            write_json(folder.node(name).scores_alone, outcome)


def _choose_sites(
    folder: RunFolder, names: Sequence[str], members: Sequence[str], console: Console
) -> list[str]:
    sites = [name for name in names if name in members and folder.node(name).scores.exists()]
    if not sites:
        console.warn(
            "no site was trained alone, since none has a private/scores.json here; where the sites "
            "are elsewhere, run `dsbo report DIR --alone` at each"
        )
    return sites


def _compare_in_folds(folds: Sequence[FoldRun], name: str, console: Console) -> PairedLosses:
    """Sum the site's paired losses over the folds that have tested any of its rows."""
    from launcher.sim.single_site import train_single_site  # This imports torch.

    by_fold = [PairedLosses()]
    for fold in folds:
        if not (read_json(fold.folder.node(name).scores) or {}).get("test_rows"):
            continue
        try:
            by_fold.append(train_single_site(fold.plan, fold.folder, name).losses)
        except DsboError as error:
            console.warn(f"{name} cannot train alone in fold {fold.title}: {error}")
    return join_all(by_fold)
