"""What a run is set against: itself with x frozen, and each site alone."""

from collections.abc import Sequence
from dataclasses import replace

from dsbo_node.errors import DsboError, InputError, explained
from dsbo_node.folders import RunFolder
from dsbo_node.plan import Plan, read_run_record
from dsbo_node.storage import write_json
from launcher.inputs.stored_user_code import StoredUserCode
from launcher.results.result import Result
from launcher.terminal.console import Console


def train_sites_alone(
    folder: RunFolder, names: Sequence[str], console: Console, trust_code: bool = False
) -> None:
    """One after another, in this process. Each result stays in its site's private folder."""
    from launcher.sim.alone import scores_alone  # imports torch

    source = folder.furthest()
    plan, summary = Plan.stored_in(source), Result(source.path).summary
    if summary.get("status") != "finished":
        raise InputError(f"the run in {folder.path} has not finished; resume it first")
    code = StoredUserCode(
        source.path, (read_run_record(source.settings) or {})["identity"], trust_code
    )
    plan = replace(plan, run=code.with_algorithm(code.with_problem(plan.run)))
    names = [n for n in names if n in summary.get("members", plan.graph.names)]
    if not (names := [name for name in names if folder.node(name).scores.exists()]):
        console.warn(
            "no site was trained alone, since none has a private/scores.json here; where the sites "
            "are elsewhere, run `dsbo report DIR --alone` at each"
        )
    for name in names:
        console.note(f"Training {name} alone")
        try:
            found: dict[str, object] = {"scores": scores_alone(plan, folder, name)}
        except DsboError as error:
            found = {"error": str(explained(error, plan.source))}
            console.warn(f"{name} cannot train alone: {found['error']}")
        write_json(folder.node(name).scores_alone, {"beside_round": summary["rounds"]} | found)
