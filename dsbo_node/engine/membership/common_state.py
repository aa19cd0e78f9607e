"""In a new view, a member that stayed gives the others the state that all agents have alike."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.state.progress import Progress
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.summaries.membership import CommonState, CommonStateOffer, TensorSpec
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind


def share_common_state(
    active_view: ActiveView,
    *,
    current: Snapshot | None,
    common_parts: Collection[str],
    agent_tensors: Mapping[str, Tensor],
    stayed: Collection[str],
) -> tuple[Snapshot, dict[str, TensorSpec]]:
    """Agree on the common state, which comes from the first member that stayed.

    Args:
        current: The state that the run goes on from, if this process has it.
        common_parts: The names of its parts that may be given to others.
        agent_tensors: Its tensors that have a row for each agent. They are only described.
        stayed: The agents that took part in the last round, and still have their state.

    Returns:
        A snapshot that lacks only the tensors with a row for each agent, and their descriptions.
    """
    donor = next((name for name in active_view.graph.names if name in stayed), None)
    offer = None
    common_tensors = {}
    if current and (donor is None or donor in active_view.held_names):
        for path, tensor in current.tensors.items():
            if path.startswith("state.") and path not in agent_tensors:
                common_tensors[path] = tensor
        parts = Snapshot(
            {name: part for name, part in current.parts.items() if name in common_parts}
        )
        if not active_view.sends_times:
            set_seconds(parts, 0.0)
        offer = _describe(parts, agent_tensors, common_tensors)
    agreed = active_view.transport.merge(CommonStateOffer(offer)).state
    assert agreed, "a view begins only if one of its members holds the checkpoint"

    snapshot = Snapshot(agreed.stored_parts)
    for path, spec in agreed.common_tensors.items():
        snapshot.tensors[path] = _broadcast(active_view, spec, common_tensors.get(path))
    return snapshot, agreed.agent_tensors


def set_seconds(snapshot: Snapshot, seconds: float) -> None:
    """Replace the time that a snapshot has recorded."""
    progress = snapshot.get("progress", Progress(horizon=0))
    snapshot.put("progress", replace(progress, seconds=seconds))


def _describe(
    parts: Snapshot, agent_tensors: Mapping[str, Tensor], common_tensors: Mapping[str, Tensor]
) -> CommonState:
    agent_specs = {}
    for path, tensor in agent_tensors.items():
        if path.startswith("state."):
            agent_specs[path] = TensorSpec(_get_type_name(tensor), tuple(tensor.shape[1:]))
    common_specs = {}
    for path, tensor in common_tensors.items():
        value = None if tensor.dim() else tensor.item()
        common_specs[path] = TensorSpec(_get_type_name(tensor), tuple(tensor.shape), value)
    return CommonState(
        stored_parts=parts.parts, agent_tensors=agent_specs, common_tensors=common_specs
    )


def _broadcast(active_view: ActiveView, spec: TensorSpec, own: Tensor | None) -> Tensor:
    """Return the donor's tensor. Only the donor's process has it as `own`."""
    dtype = getattr(torch, spec.dtype)
    if spec.value is not None:  # A scalar may be an infinity, which no agreement takes.
        return torch.tensor(spec.value, dtype=dtype)
    if len(active_view.held) == len(active_view.graph):
        assert own is not None
        return own
    offered = torch.zeros(spec.shape) if own is None else own
    total = active_view.transport.agree(
        offered.double()[None], "sum", content=TensorDisclosureKind.VARIABLES
    )
    return total.to(dtype)


def _get_type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
