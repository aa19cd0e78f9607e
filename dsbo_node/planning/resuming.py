"""This module decides whether a run file may go on from a stored run, and with which settings."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.config.run import Run
from dsbo_node.config.settings_comparison import (
    describe_first_difference,
    fill_from_stored,
    flatten_settings,
)
from dsbo_node.graph.builder import build_graph
from dsbo_node.planning.plan import Plan, is_evaluation_record, read_run_record
from dsbo_node.user_code.trust_store import code_of


def plan_for_resuming(given: Plan, path: Path) -> Plan:
    """Return the plan as it goes on from the run whose `run.json` is at `path`, if there is one.

    What the run file leaves out takes the stored value, so a new default changes no stored run.
    Any other change of a setting that decides the result is refused, but nodes may come and go.
    """
    record = read_run_record(path)
    if not record:
        return given
    if is_evaluation_record(record):
        raise InputError(
            f"cannot resume {path.parent}: it holds an evaluation; choose a new folder"
        )
    try:
        stored = Run.model_validate(record["run"])
    except (KeyError, ValueError):
        raise InputError(f"cannot resume: this dsbo cannot read {path}; upgrade it") from None
    plan = replace(_fill_in_stored_values(given, stored), year=record.get("year", given.year))
    _require_known_code(plan.run, given.run, path.parent)
    if not given.former_rosters:  # Otherwise a launcher has worked them out already.
        plan = replace(plan, former_rosters=tuple(map(tuple, record.get("former_rosters", ()))))
        if stored.topology.nodes.keys() != set(plan.graph.names):
            plan = _record_change_of_roster(plan, stored, path.parent)
    _require_same_identity(plan, stored, record["identity"], path.parent)
    return plan


def _fill_in_stored_values(given: Plan, stored: Run) -> Plan:
    """Return the plan with the stored value of each setting that its run file leaves out."""
    run = fill_from_stored(given.run, stored)
    nodes = given.run.topology.nodes
    if nodes.keys() != stored.topology.nodes.keys():
        # The stored topology and weights are about other nodes.
        changes: dict[str, Any] = {"topology": given.run.topology}
        if run.site_weights:
            changes["weighting"] = {
                name: weight for name, weight in run.site_weights.items() if name in nodes
            }
        run = run.model_copy(update=changes)
    if run.topology == given.run.topology:
        return replace(given, run=run)
    try:
        return replace(given, run=run, graph=build_graph(run.topology))
    except ValueError:  # The edges have changed, which the comparison of identities will report.
        return given


def _require_known_code(run: Run, given: Run, folder: Path) -> None:
    """Refuse new code that only the stored settings name, since the folder may be another's."""
    named = dict(given.user_code.values())
    for key, code in code_of(run).items():
        if key not in named and not code.has_run_in_place:
            raise InputError(
                f"cannot resume {folder}: its {key} is {code.reference}, which you have not run "
                "before; read that code, and then name it in the run file"
            )


def _record_change_of_roster(plan: Plan, stored: Run, folder: Path) -> Plan:
    """Add the stored nodes to the plan's former rosters, or refuse a change that cannot work."""
    former_rosters = (*plan.former_rosters, tuple(stored.topology.nodes))
    added = set(plan.graph.names).difference(*former_rosters)
    if not stored.topology.nodes.keys() & set(plan.graph.names):
        cause = "none of its nodes is in the topology; keep one"
    elif added and plan.run.divides_rows:
        cause = (
            f"its rows are all dealt, and none left for {join_limited(sorted(added))}; undo that"
        )
    else:
        return replace(plan, former_rosters=former_rosters)
    raise InputError(f"cannot resume {folder}: {cause}, or start a new run with init_from")


def _require_same_identity(
    plan: Plan, stored: Run, stored_identity: Mapping[str, Any], folder: Path
) -> None:
    """Refuse any change of what decides the result, apart from a change of roster."""
    now = plan.identity()
    # A checksum of code that the record lacks cannot be compared. A setting that it lacks has the
    # value that the stored run was read with.
    before = {key: value for key, value in now.items() if key.endswith((" imports", " methods"))}
    before |= flatten_settings(stored)
    before |= stored_identity
    if changed_nodes := stored.topology.nodes.keys() ^ set(plan.graph.names):
        for key in ("topology", *(f"weighting.{name}" for name in changed_nodes)):
            before[key] = now.get(key)
    if change := describe_first_difference(before, "in the earlier run", now, "now"):
        raise InputError(
            f"cannot resume {folder}: {change}; "
            "undo that, or start a new run (with init_from, from this one's variables)"
        )
