"""Carries a run's state over to other members.

A change of view is a function of the state before it and of the new view. So nodes, which begin
it from a checkpoint, and the simulator, which does it between two rounds, get the same result.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from dsbo_node.engine.comm.state_transfer import StateTransfer
from dsbo_node.engine.progress import Progress
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.start.setup import Point
from dsbo_node.engine.views.attendance import Attendance
from dsbo_node.engine.views.carried_counts import carry_counts
from dsbo_node.engine.views.stage import Stage
from dsbo_node.errors import SettingError
from dsbo_node.graph.timetable import View
from dsbo_node.summaries.membership import CommonState, CommonStateOffer, MemberStatus, TensorSpec
from dsbo_node.summaries.tensors import TensorContent

_COMMON_PARTS = ("state", "progress", "stop", "oracle", "mixer")  # no site's own data is in them
_OWN_X, _OWN_MODEL = "x", "model"  # beside the state's tensors, whose names all start with "state"


@dataclass
class AgentRows:
    """Some agents' rows of the state's tensors."""

    names: list[str] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def without(self, names: Collection[str]) -> "AgentRows":
        kept = [row for row, name in enumerate(self.names) if name not in names]
        tensors = {path: tensor[kept] for path, tensor in self.tensors.items()} if kept else {}
        return AgentRows([self.names[row] for row in kept], tensors)

    def copy_into(self, other: "AgentRows") -> None:
        row_of = {name: row for row, name in enumerate(other.names)}
        ours = [row for row, name in enumerate(self.names) if name in row_of]
        theirs = [row_of[self.names[row]] for row in ours]
        for path in self.tensors.keys() & other.tensors.keys() if ours else ():
            source, target = self.tensors[path], other.tensors[path]
            if source.shape[1:] != target.shape[1:]:
                raise SettingError(
                    "topology.nodes",
                    f"with these nodes {path} has another size; undo the change, or start a new "
                    "run with init_from",
                )
            target[theirs] = source[ours].to(target.device)

    def joined_with(self, other: "AgentRows") -> "AgentRows":
        names = self.names + other.names
        like = self.tensors | other.tensors
        both = AgentRows(names, {p: t.new_zeros(len(names), *t.shape[1:]) for p, t in like.items()})
        self.copy_into(both)
        other.copy_into(both)
        return both


class Regrouping:
    """Owns the attendance, and in the simulator the state of the agents that are absent."""

    def __init__(self, attendance: Attendance, saved: Snapshot | None, device: str) -> None:
        self.attendance, self._parked = attendance, AgentRows()
        if saved and "parked" in saved.parts:
            saved.get("parked", self._parked, device)

    def save_into(self, snapshot: Snapshot, own: Point | None) -> None:
        """`own` is needed where agents may be parked with it."""
        snapshot.tensors |= {_OWN_X: own.x, _OWN_MODEL: own.y} if own else {}
        snapshot.put("attendance", self.attendance)
        snapshot.put("parked", self._parked)

    @property
    def absent_models(self) -> tuple[list[str], Point | None]:
        """As each device was when it left."""
        tensors = self._parked.tensors
        is_known = _OWN_X in tensors
        return self._parked.names, Point(tensors[_OWN_X], tensors[_OWN_MODEL]) if is_known else None

    def in_process(self, runner: RoundRunner, stage: Stage, view: View) -> None:
        """For the simulator, whose runner has the earlier members' state."""
        saved, point, names = runner.snapshot(), runner.point, runner.stage.held_names
        saved.tensors |= {_OWN_X: point.x, _OWN_MODEL: point.y}
        self._regroup(runner, stage, view, saved, names, is_current=True, blank={})

    def from_checkpoint(
        self, runner: RoundRunner, view: View, saved: Snapshot | None, is_current: bool
    ) -> None:
        """For a runner that has just started on the new stage.

        `saved` is the checkpoint that the run goes on from, or else the one that this node left at.
        """
        stage, blank = runner.stage, runner.snapshot().tensors
        is_simulator = stage.transport.meter.state.is_simulated
        names = self.attendance.active if is_simulator else stage.held_names
        self._regroup(runner, stage, view, saved, names if saved else [], is_current, blank)

    def _regroup(
        self,
        runner: RoundRunner,
        stage: Stage,
        view: View,
        saved: Snapshot | None,
        names: Sequence[str],
        is_current: bool,
        blank: Mapping[str, Tensor],
    ) -> None:
        """`names` are the agents that `saved` has rows for."""
        common_names, lost = runner.algorithm.common_state, set(view.fresh)
        own = AgentRows(list(names), _by_agent(saved, common_names, len(names)) if saved else {})
        known = {*names, *self._parked.names} - lost
        status = stage.transport.merge(
            MemberStatus(
                stayed=tuple(name for name in names if is_current and name not in lost),
                without_state=tuple(name for name in stage.held_names if name not in known),
            )
        )
        stayed, blanks = set(status.stayed), set(status.without_state)
        members = stage.graph.names
        snapshot, common = _share_common_state(stage, saved if is_current else None, own, stayed)

        if not stage.sends_times:  # so each node goes on with its own clock
            _set_seconds(snapshot, saved.get("progress").seconds if saved else 0.0)

        count, rows = len(stage.held), AgentRows(stage.held_names)
        for path, spec in common.agent_tensors.items():
            like = blank.get(path, own.tensors.get(path))  # local variables differ in size
            size = spec.shape if like is None else like.shape[1:]
            rows.tensors[path] = stage.setup.start.x.new_zeros(
                count, *size, dtype=getattr(torch, spec.dtype)
            )
        for store in (self._parked, own):
            (store.without(lost) if lost else store).copy_into(rows)
        snapshot.tensors |= rows.tensors
        staying = set(members)
        self._parked = self._parked.without(staying).joined_with(own.without(staying))

        done = snapshot.get("progress").round
        has_been = {name for name in blanks if self.attendance.last_round_of(name)}
        self.attendance.note(done, view, has_been | blanks.intersection(self.attendance.members))
        self.attendance.active, self.attendance.graph = list(members), stage.graph.digest()

        joined = np.array([name not in stayed for name in members])
        is_blank = np.array([name in blanks for name in members])
        runner.enter(stage, snapshot, common.x_held_from)
        carry_counts(saved, runner, joined)
        # Where nobody stayed, those that return go on from what they had.
        informed = ~is_blank if joined.all() else ~joined
        if informed.any():
            runner.change_view(StateTransfer(stage, runner.mixer, informed, joined, is_blank))
        else:
            runner.start_over()


def _by_agent(saved: Snapshot, common_names: Collection[str], count: int) -> dict[str, Tensor]:
    found = {}
    for path, tensor in saved.tensors.items():
        steps = path.split(".")
        is_state = steps[0] == "state" and tensor.dim() and not set(common_names) & set(steps)
        if is_state and len(tensor) != count:
            raise SettingError(
                "algorithm",
                f"{path} has no agent axis, so it cannot pass to other members; give it one, or "
                "name it in the class's `common_state`",
            )
        if is_state or path in (_OWN_X, _OWN_MODEL):
            found[path] = tensor
    return found


def _share_common_state(
    stage: Stage, current: Snapshot | None, own: AgentRows, stayed: set[str]
) -> tuple[Snapshot, CommonState]:
    """Give every member what all agents have alike, from the first one that stayed.

    The snapshot has the common tensors, but none of those that have a row for each agent.
    """
    donor = next((name for name in stage.graph.names if name in stayed), None)
    offer, tensors = None, {}
    if current and (donor is None or donor in stage.held_names):
        tensors = {
            path: tensor
            for path, tensor in current.tensors.items()
            if path.startswith("state.") and path not in own.tensors
        }
        offer = _describe_common_state(stage, current, own, tensors)
    agreed = stage.transport.merge(CommonStateOffer(offer)).state
    assert agreed, "a view begins only if one of its members holds the checkpoint"

    snapshot = Snapshot(agreed.stored_parts)
    for path, spec in agreed.common_tensors.items():
        dtype = getattr(torch, spec.dtype)
        if spec.value is not None:  # It may be an infinity, which no agreement takes.
            snapshot.tensors[path] = torch.tensor(spec.value, dtype=dtype)
        elif len(stage.held) == len(stage.graph):
            snapshot.tensors[path] = tensors[path]
        else:
            offered = tensors.get(path, torch.zeros(spec.shape)).double()
            total = stage.transport.agree(offered[None], "sum", content=TensorContent.VARIABLES)
            snapshot.tensors[path] = total.to(dtype)
    return snapshot, agreed


def _describe_common_state(
    stage: Stage, current: Snapshot, own: AgentRows, common_tensors: Mapping[str, Tensor]
) -> CommonState:
    offered = Snapshot({name: current.parts[name] for name in _COMMON_PARTS})
    if not stage.sends_times:
        _set_seconds(offered, 0.0)
    return CommonState(
        stored_parts=offered.parts,
        x_held_from=current.get("guard").x_held_from if "guard" in current.parts else None,
        agent_tensors={
            path: TensorSpec(_type_name(tensor), tuple(tensor.shape[1:]))
            for path, tensor in own.tensors.items()
            if path.startswith("state.")
        },
        common_tensors={
            path: TensorSpec(
                _type_name(tensor), tuple(tensor.shape), None if tensor.dim() else tensor.item()
            )
            for path, tensor in common_tensors.items()
        },
    )


def _set_seconds(snapshot: Snapshot, seconds: float) -> None:
    snapshot.put("progress", replace(snapshot.get("progress", Progress(0)), seconds=seconds))


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
