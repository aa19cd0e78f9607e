"""This baseline trains each site on its own rows only, to show whether joining helped."""

from collections.abc import Sequence
from dataclasses import replace

from dsbo_node.common.errors import DsboError, InputError, as_user_error
from dsbo_node.files.durable_storage import write_json
from dsbo_node.planning.plan import Plan, read_run_record
from dsbo_node.run_directory.layout import RunFolder
from launcher.inputs.trusted_code_resolver import TrustedCodeResolver
from launcher.results.result import Result
from launcher.terminal.console import Console


def train_sites_alone(
    folder: RunFolder, names: Sequence[str], console: Console, trust_code: bool = False
) -> None:
    """Train these sites of a finished run one after another, in this process.

    Each site's scores, or the error that it met, are written to its private folder. Sites that
    were not members at the end, or whose own scores are not here, are left out.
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
    plan = replace(plan, run=code.with_algorithm(code.with_problem(plan.run)))

    members = summary.get("members", plan.graph.names)
    sites = [name for name in names if name in members and folder.node(name).scores.exists()]
    if not sites:
        console.warn(
            "no site was trained alone, since none has a private/scores.json here; where the sites "
            "are elsewhere, run `dsbo report DIR --alone` at each"
        )
    for name in sites:
        console.note(f"Training {name} alone")
        outcome = {"beside_round": summary["rounds"]}
        try:
            outcome["scores"] = train_single_site(plan, folder, name)
        except DsboError as error:
            outcome["error"] = str(as_user_error(error, plan.source))
            console.warn(f"{name} cannot train alone: {outcome['error']}")
        write_json(folder.node(name).scores_alone, outcome)
