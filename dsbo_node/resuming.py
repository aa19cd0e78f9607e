"""Whether a run file may go on from a stored run, and with which settings."""

from dataclasses import replace
from pathlib import Path

from dsbo_node.config.roles import difference, flat_settings, with_stored_values
from dsbo_node.config.run import Run
from dsbo_node.errors import InputError, some
from dsbo_node.graph.builder import build_graph
from dsbo_node.plan import Plan, read_run_record
from dsbo_node.trusted_code import code_of


def continuing(given: Plan, path: Path) -> Plan:
    """The plan as it goes on from the run whose settings are at `path`, if there is one.

    What the run file leaves out takes the stored value, so a new default changes no old run.
    """
    if not (stored := read_run_record(path)):
        return given
    try:
        earlier = Run.model_validate(stored["run"])
    except (KeyError, ValueError):
        raise InputError(f"cannot resume: this dsbo cannot read {path}; upgrade it") from None
    former = tuple(map(tuple, stored.get("former_rosters", ())))
    plan = replace(_with_values_of(given, earlier), former_rosters=given.former_rosters or former)
    _require_known_code(plan.run, given.run, path.parent)
    now = plan.identity()
    # A release records no setting that came after it, and not always all of the user's code.
    code = {key: value for key, value in now.items() if key.endswith((" imports", " methods"))}
    before = code | flat_settings(earlier) | stored["identity"]
    if earlier.topology.nodes.keys() != set(plan.graph.names):
        if not given.former_rosters:  # else a launcher has seen to it
            plan = _with_roster_after(plan, earlier, path.parent)
        changed = earlier.topology.nodes.keys() ^ set(plan.graph.names)
        for key in ("topology", *(f"weighting.{name}" for name in changed)):
            before[key] = now.get(key)
    if change := difference(before, "in the earlier run", now, "now"):
        raise InputError(
            f"cannot resume {path.parent}: {change}; "
            "undo that, or start a new run (with init_from, from this one's variables)"
        )
    return plan


def _require_known_code(run: Run, given: Run, folder: Path) -> None:
    """Refuse new code that only the stored settings name, since the folder may be another's."""
    named = dict(given.user_code.values())
    for key, code in code_of(run).items():
        if key not in named and not code.has_run_in_place:
            raise InputError(
                f"cannot resume {folder}: its {key} is {code.reference}, which you have not run "
                "before; read that code, and then name it in the run file"
            )


def _with_roster_after(given: Plan, earlier: Run, folder: Path) -> Plan:
    plan = replace(given, former_rosters=(*given.former_rosters, tuple(earlier.topology.nodes)))
    added = set(plan.graph.names).difference(*plan.former_rosters)
    cause = None
    if not earlier.topology.nodes.keys() & set(plan.graph.names):
        cause = "none of its nodes is in the topology; keep one"
    elif added and given.run.divides_rows:
        cause = f"its rows are all dealt, and none left for {some(sorted(added))}; undo that"
    if cause:
        raise InputError(f"cannot resume {folder}: {cause}, or start a new run with init_from")
    return plan


def _with_values_of(given: Plan, earlier: Run) -> Plan:
    run = with_stored_values(given.run, earlier)
    if given.run.topology.nodes.keys() != earlier.topology.nodes.keys():
        nodes = given.run.topology.nodes
        weights = {name: w for name, w in run.site_weights.items() if name in nodes}
        weighting = weights if run.site_weights else run.weighting
        run = run.model_copy(update={"topology": given.run.topology, "weighting": weighting})
    if run.topology == given.run.topology:
        return replace(given, run=run)
    try:
        return replace(given, run=run, graph=build_graph(run.topology))
    except ValueError:  # the edges have changed, which the identity will tell
        return given
