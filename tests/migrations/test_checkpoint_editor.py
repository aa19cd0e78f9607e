"""An edited checkpoint must be the one that today's code would have saved of the edited state."""

import numpy as np
import torch

from dsbo import State
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.migrations.checkpoint_editor import CheckpointEditor

M, PROBE = torch.ones(2, 3), torch.zeros(2, 1)


def saved(state):
    """Save a state as the simulator does, with the rows of an absent agent beside it."""
    snapshot = Snapshot()
    snapshot.put("state", state)
    rows = {path: tensor[:1] for path, tensor in snapshot.tensors.items()}
    snapshot.put("absent_agents", State(names=["absent"], tensors=rows))
    return snapshot


def editor_of(state):
    snapshot = saved(state)
    return CheckpointEditor(snapshot.parts, snapshot.tensors)


def assert_same_state(editor, state):
    found, expected = Snapshot(editor.parts, editor.tensors), saved(state)
    assert found.parts["state"] == expected.parts["state"]
    assert len(found.tensors) == len(expected.tensors)
    torch.testing.assert_close(
        found.get("absent_agents").tensors, expected.get("absent_agents").tensors
    )
    for name in expected.get("absent_agents").tensors:
        assert torch.equal(found.tensors[name], expected.tensors[name])


def test_a_moved_field_takes_its_tensors_along():
    editor = editor_of(State(m=[M], mean=PROBE))
    editor.move("state.m", "state.lower.momentum")
    editor.move("state.missing", "state.other")
    assert_same_state(editor, State(mean=PROBE, lower=State(momentum=[M])))


def test_a_dropped_field_leaves_no_tensor_behind():
    editor = editor_of(State(m=M, curvature=State(probe=PROBE, largest=2.0)))
    editor.drop("state.curvature.probe", "state.missing.field")
    assert_same_state(editor, State(m=M, curvature=State(largest=2.0)))


def test_a_tensor_that_two_fields_share_outlives_one_of_them():
    editor = editor_of(State(m=M, same=M))
    editor.drop("state.same")
    assert_same_state(editor, State(m=M))


def test_a_value_that_is_read_and_set_is_stored_as_before():
    state = State(inner=State(m=M, counts=np.arange(2), named={"a": (1, [None, "b"])}))
    editor = editor_of(state)
    editor.set("state.inner", editor.get("state.inner"))
    assert_same_state(editor, state)
