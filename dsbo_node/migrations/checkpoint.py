"""This module upgrades a stored checkpoint, one format at a time.

To rename or drop a stored field or part, add a line such as `checkpoint.move("state.m",
"state.momentum")` or `checkpoint.drop("mixer.lost")` to the last step. A step for the state of a
built-in method must test `context.algorithm`, because a user's method may have the same names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.membership_schedule import View
from dsbo_node.migrations.checkpoint_editor import Array, CheckpointEditor, StoredDataclassFields
from dsbo_node.migrations.sketches import widen_sketches

CHECKPOINT_FORMAT = 4


@dataclass(frozen=True)
class RunContext:
    """The run that reads an older checkpoint supplies here what that left unsaid about it."""

    run: Run
    graph: Graph
    former_rosters: tuple[tuple[str, ...], ...]
    read_schema_of_result: Callable[[], dict[str, Any] | None]

    @property
    def algorithm(self) -> str:
        return self.run.algorithm.name

    @property
    def first_roster(self) -> list[str]:
        return list(self.former_rosters[0] if self.former_rosters else self.graph.names)


def upgrade_checkpoint(
    values: dict[str, Any],
    tensors: dict[str, Tensor],
    stored_format: int,
    context: RunContext | None,
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return a checkpoint's parts and tensors in the current format.

    A reader that is not the checkpoint's own run has no `context`. It can then rely only on the
    parts `own`, `description` and `view_history`, which is all that `init_from` needs.
    """
    if stored_format == CHECKPOINT_FORMAT or not values:  # The checkpoint of round 0 is empty.
        return values, tensors
    if stored_format == 1:
        checkpoint = _convert_to_format_2(values | tensors, context)
    else:
        checkpoint = CheckpointEditor(values, tensors)
    if stored_format < 3:
        _upgrade_to_format_3(checkpoint, context)
    if stored_format < 4:
        _rename_parts_for_format_4(checkpoint)
        if context:
            _upgrade_to_format_4(checkpoint, context)
    return checkpoint.parts, checkpoint.tensors


def _convert_to_format_2(flat: dict[str, Any], context: RunContext | None) -> CheckpointEditor:
    """Group the values of format 1, each of which had one flat name, into parts."""
    checkpoint = CheckpointEditor({}, {})
    checkpoint.set("state", _nest_state(_under("state.", flat), context))
    checkpoint.set("progress", StoredDataclassFields(_pick(flat, "round", "horizon", "seconds")))
    checkpoint.set("stop", StoredDataclassFields(flat["record"]))
    checkpoint.set("oracle", StoredDataclassFields(draws=flat["draws"], calls=flat["oracle_calls"]))
    checkpoint.set("mixer.exchanges", flat["exchanges"])
    for name in ("sent", "waited", "clock"):
        checkpoint.set(f"meter.{name}", Array(flat[name]))
    checkpoint.set("inputs.data", flat["data"])
    if copies := _under("copies.", flat):
        checkpoint.set("compression.copies", copies)
    if "description" in flat:
        checkpoint.set("description", flat["description"])
        checkpoint.set("own", _under("own.", flat))
    return checkpoint


def _nest_state(flat: dict[str, Any], context: RunContext | None) -> StoredDataclassFields:
    """Give the flat state of `dsgda-fast` or `dsgda-gt` the records that it had in format 2."""
    state = StoredDataclassFields(flat)
    algorithm = context.algorithm if context else None
    if algorithm in ("dsgda-fast", "dsgda-gt") and "probe" in state:
        state["curvature"] = StoredDataclassFields(
            largest=state.pop("curvature"),
            backoff=state.pop("caution"),
            gradient_norm=state.pop("slope"),
            probe=state.pop("probe"),
            interval=state.pop("interval"),
            next_check=state.pop("next_check"),
        )
    if algorithm == "dsgda-fast":
        directions = {name: state.pop(f"damped.{name}") for name in _under("damped.", flat)}
        state["preconditioner"] = StoredDataclassFields(directions=directions, whitening=None)
    if algorithm == "dsgda-gt":
        names = ("alpha", "eta_x", "eta_y", "eta_z", "steepest", "curvature")
        state["steps"] = StoredDataclassFields(
            {name: state.pop(name) for name in names if name in flat}
        )
    return state


def _upgrade_to_format_3(checkpoint: CheckpointEditor, context: RunContext | None) -> None:
    """Add the parts about members. Until format 3, a run had its first roster in every round."""
    roster = context.first_roster if context else []
    attendance = StoredDataclassFields(
        members=roster, active=roster, cut=[], graph="", views=[], term=0, attempt=0
    )
    checkpoint.set("attendance", attendance)
    if context is None:
        return
    checkpoint.set(
        "ledger", StoredDataclassFields()
    )  # Nothing says which arcs the meter has counted.
    checkpoint.set("founding.graph", context.graph.digest())
    checkpoint.set("founding.schema", _find_schema(checkpoint, context))
    if context.former_rosters and not checkpoint.has("own"):
        # The simulator's checksums are of all nodes' rows together, and there are other nodes now.
        checkpoint.drop("inputs.data")


def _find_schema(checkpoint: CheckpointEditor, context: RunContext) -> dict[str, Any] | None:
    """Return the tables' preprocessing, which the simulator stored only in its result.

    Without it the nodes agree on it again, and only the same nodes would come to the same answer.
    """
    if not isinstance(context.run.data, TableData):
        return None
    description = checkpoint.get("description")
    schema = description["schema"] if description else context.read_schema_of_result()
    if schema is None and context.former_rosters:
        raise SettingError(
            "topology.nodes",
            "an older dsbo wrote these checkpoints, without the tables' preprocessing; resume "
            "for one more round with the nodes as they were, then change them",
        )
    return schema


def _rename_parts_for_format_4(checkpoint: CheckpointEditor) -> None:
    # This one comes first, since every later edit looks for the absent agents under their new name.
    checkpoint.move("parked", "absent_agents")
    checkpoint.move("attendance", "view_history")
    checkpoint.move("view_history.graph", "view_history.graph_digest")
    checkpoint.move("founding", "shared_metadata")
    checkpoint.move("ledger", "costs")
    checkpoint.move("guard.x_held_from", "held_x.from_round")
    checkpoint.move("guard.late_val_loss", "late_loss.round_and_loss")
    checkpoint.move("guard", "best_model")


def _upgrade_to_format_4(checkpoint: CheckpointEditor, context: RunContext) -> None:
    # The run keeps the splits that it began with, which knew no rule for small numbers.
    checkpoint.set("shared_metadata.min_rows", 1)
    checkpoint.set("shared_metadata.follows_earlier_splits", False)
    checkpoint.set("shared_metadata.checked_sites", checkpoint.get("view_history.active"))
    _name_metadata_fields(checkpoint)
    _renew_graph_digest(checkpoint, context)

    if checkpoint.get("inputs.by_node"):
        checkpoint.drop("inputs.data")
    else:
        checkpoint.move("inputs.data", "inputs.by_tensor")
    checkpoint.drop("mixer.lost")

    if context.algorithm == "dsgda-fast":
        _upgrade_agreed_curvature(checkpoint, "state.curvature")
        checkpoint.move("state.stride", "state.longest_move")
    if context.algorithm == "dsgda-gt":
        _upgrade_agreed_curvature(checkpoint, "state.steps.curvature")
        checkpoint.drop("state.steps.ride_hops")
        checkpoint.move("state.steps.ride", "state.steps.x_descent.gossip")
        checkpoint.move("state.steps.steepest", "state.steps.x_descent.steepest")
    if context.algorithm == "dsgda-local":
        _upgrade_update_rule(checkpoint)


def _upgrade_agreed_curvature(checkpoint: CheckpointEditor, path: str) -> None:
    checkpoint.drop(f"{path}.ride_hops")
    checkpoint.move(f"{path}.ride", f"{path}.gossip")


def _upgrade_update_rule(checkpoint: CheckpointEditor) -> None:
    """Make the state of `dsgda-local`'s one rule for all of y that of its first block."""
    checkpoint.move("state.lower.mean_x", "state.mean_x")
    checkpoint.move("state.lower.mean_z", "state.model")
    checkpoint.move("state.lower.mixed_z", "state.model")
    checkpoint.move("state.lower.model_is_y", "state.is_in_last_fit")
    for name in ("probe", "own", "agreed", "checked_at"):
        checkpoint.move(f"state.lower.{name}", f"state.lower.curvature.{name}")
    checkpoint.move("state.lower.wave", "state.lower.curvature.gossip")
    checkpoint.move("state.lower", "state.blocks.block_0")
    widen_sketches(checkpoint)


def _name_metadata_fields(checkpoint: CheckpointEditor) -> None:
    """Turn the row counts and the private scales, which were stored as lists, into records."""
    if census := checkpoint.get("shared_metadata.census"):
        agents, train, val, holdout, by_class, by_class_but_test, squares = census
        row_counts = StoredDataclassFields(
            agents=agents,
            train=train,
            val=val,
            holdout=holdout,
            by_class=tuple(by_class),
            by_class_but_test=tuple(by_class_but_test),
            squares=squares,
        )
        checkpoint.set("shared_metadata.row_counts", row_counts)
    checkpoint.drop("shared_metadata.census")
    if scales := checkpoint.get("shared_metadata.private_scales"):
        norm, noise, steps, size = scales
        named_scales = StoredDataclassFields(norm=norm, noise=noise, steps=steps, size=size)
        checkpoint.set("shared_metadata.private_scales", named_scales)


def _renew_graph_digest(checkpoint: CheckpointEditor, context: RunContext) -> None:
    """Replace the digest of the members' graph, which was missing or covered `offline` periods.

    Only a change of roster can give the same members another graph. The stored digest then stays,
    and where it differs from today's, the state is carried over as at any change of members.
    """
    history = checkpoint.get("view_history")
    if history["members"] and not context.former_rosters:
        view = View(tuple(history["active"]), tuple((a, b) for a, b in history["cut"]))
        checkpoint.set("view_history.graph_digest", context.graph.subgraph(view).digest())


def _pick(named: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: named[name] for name in names}


def _under(prefix: str, named: dict[str, Any]) -> dict[str, Any]:
    """Return the entries whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)
    }
