"""The lifecycle's messages and failures, on the wire and in the launcher's pipes."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsbo_node.common.errors import DivergenceError, ErrorKind, RunError
from dsbo_node.data.tables.issues import TableError
from dsbo_node.lifecycle import peer_messages
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.launcher_messages import MessageDecoder, NodeEnded, encode_message
from dsbo_node.net.frames import parse_frame
from dsbo_node.net.lifecycle_frames import (
    decode_goodbye,
    decode_peer_message,
    encode_goodbye,
    encode_peer_message,
)
from dsbo_node.summaries.inventory import CheckpointLineage, FolderInventory, ViewDigest

NUMBERS = st.integers(0, 2**32 - 1)
NAMES = st.text("abc", min_size=1, max_size=3)


def tuples_of(elements):
    return st.lists(elements, max_size=3).map(tuple)


LINEAGES = st.builds(
    CheckpointLineage,
    term=NUMBERS,
    members=tuples_of(NAMES),
    cut=tuples_of(st.tuples(NAMES, NAMES)),
    attempt=NUMBERS,
    is_last=st.booleans(),
    view_digests=tuples_of(st.builds(ViewDigest, NUMBERS, NUMBERS)),
)


@st.composite
def inventories(draw):
    """Every field is drawn by its type, so that one which the wire lacks is noticed."""
    by_type = {bool: st.booleans(), int: NUMBERS, int | None: st.none() | NUMBERS}
    types = FolderInventory.__annotations__
    fields = {name: draw(by_type[each]) for name, each in types.items() if each in by_type}
    checkpoints = draw(st.dictionaries(NUMBERS, by_type[int | None], max_size=3))
    lineages = {done: draw(LINEAGES) for done in checkpoints if draw(st.booleans())}
    return FolderInventory("a", checkpoints, lineages=lineages, **fields)


def through_link(message):
    frame, _ = parse_frame(encode_peer_message(7, message))
    assert frame.epoch == 7
    return decode_peer_message(frame)


def through_goodbye(failure):
    frame, _ = parse_frame(encode_goodbye(Ending.failed(failure)))
    return decode_goodbye(frame.goodbye).failure


def through_pipe(failure):
    ((message, _),) = MessageDecoder().feed(encode_message(NodeEnded(Ending.failed(failure))))
    return message.ending.failure


@settings(max_examples=40)
@given(inventories())
def test_an_inventory_arrives_as_it_was_sent(inventory):
    report = peer_messages.PresenceReport("a", ("b", "c"), inventory)
    assert through_link(report) == report


@pytest.mark.parametrize(
    "message",
    [
        peer_messages.StopNotice(),
        peer_messages.BarrierPoll(),
        peer_messages.BarrierReply(0),
        peer_messages.BarrierDecision(0, stop=False),
        peer_messages.BarrierDecision(9, stop=True),
        peer_messages.PresenceReport("a", (), None),
        peer_messages.PresenceReport("a", (), FolderInventory("a", {})),
        peer_messages.AbsenceReport("a", "b"),
    ],
)
def test_a_message_of_default_values_is_not_lost(message):
    assert through_link(message) == message


@pytest.mark.parametrize("kind", ErrorKind)
def test_a_public_failure_keeps_its_kind_and_fields(kind):
    failure = Failure(kind, "why", origin="a", names_origin=True, is_local=True)
    assert through_pipe(failure) == failure
    assert through_goodbye(failure) == replace(failure, is_relayed=True)


def test_a_private_failure_tells_neighbours_neither_its_cause_nor_its_exact_kind():
    error = TableError([], "row 3: 'Ada'", to_paste={"data": {"missing": ["Ada"]}})
    failure = Failure.from_error(error, origin="a")
    assert through_pipe(failure).kind == ErrorKind.FIXABLE_TABLE
    assert b"Ada" not in encode_goodbye(Ending.failed(failure))
    heard = through_goodbye(failure)
    assert heard.kind == ErrorKind.INPUT
    assert heard.message == "a: it could not read its data; its own log has the cause"


def test_a_divergence_is_known_by_its_kind_and_not_by_its_words():
    diverged = DivergenceError.of("y", 3, "lower the step", node="a")
    arrived = through_pipe(Failure.from_error(diverged, origin="a")).to_error()
    assert (type(arrived), str(arrived)) == (DivergenceError, str(diverged))
    same_words = RunError(str(diverged), public=True)
    assert type(through_pipe(Failure.from_error(same_words)).to_error()) is RunError
