"""What a neighbour or a hub receives from a site does not depend on which rows that site has."""

import os
import re
import signal
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from dsbo_node.masking.summary_numbers import holds_numbers
from dsbo_node.summaries.catalog import find_summary_types
from tests.masking.support import draw_rows, secure_sites, write_rows
from tests.support.builders import write
from tests.support.outputs import card, log_of, summary_of, wait_for_round
from tests.support.patched_nodes import environment_with
from tests.support.processes import wait_until
from tests.support.proxy import Proxy
from tests.support.tapes import open_tunnels, read_frames

pytestmark = pytest.mark.slow

SUMMARY_TYPES = {each.__name__: each for each in find_summary_types()}
# These are sent before any row is read, as often as the nodes' timing makes it necessary.
ROLL_CALL = ("FolderInventories", "RunRecordOffer", "MaskKeys")
WITHOUT_MASKS = """
    from dsbo_node.masking.pairwise_masks import PairwiseMasks
    PairwiseMasks.draw_streams = lambda *_: ()
"""


def list_messages(streams, sender, recipient):
    """Return the channel and the bytes of all that one site has sent another, in order."""
    chunks = defaultdict(bytes)
    for frames in map(read_frames, streams):
        if frames and (frames[0].hello.sender, frames[0].hello.recipient) == (sender, recipient):
            for frame in frames:
                if frame.HasField("chunk") and frame.chunk.offset == len(
                    chunks[key := (frame.epoch, frame.chunk.step, frame.chunk.channel)]
                ):
                    chunks[key] += frame.data
    return [(channel, content) for (_, _, channel), content in sorted(chunks.items())]


def split_message(channel, content):
    """Return the readable part of a message without its times, and its words."""
    summary_type, start, end = SUMMARY_TYPES.get(channel), 0, 0
    if not summary_type:
        end = len(content)
    elif holds_numbers(summary_type):
        start, end = 40, 40 + 8 * int.from_bytes(content[32:40], "little")
    document = re.sub(rb'(seconds|bytes_sent)":[-+.e\d]+', b"", content[end:])
    return (channel, content[:start], end, document), np.frombuffer(content[start:end], np.uint64)


def is_uniform(words):
    """Test each of the eight bytes of a word. Random words fail once in a million tries."""
    counts = [
        np.bincount(column, minlength=256) for column in words.view(np.uint8).reshape(-1, 8).T
    ]
    return stats.chisquare(counts, axis=1).pvalue.min() > 1e-7


@pytest.fixture
def tape(run):
    """Returns what b sends its parent a, if it has these of the rows that it shares with c."""

    def tape(rows_at_b, through_hub=False, **changes):
        settings = secure_sites(**changes)
        nodes, rows = settings["topology"]["nodes"], draw_rows(900, seed=7)
        is_at_b = rows_at_b(rows)
        write_rows("b.csv", rows, is_at_b)
        write_rows("c.csv", rows, ~is_at_b)
        with Proxy() as proxy:
            proxy.record = True
            if through_hub:
                nodes["hub"] = {"role": "hub"} | proxy.node
            else:
                nodes["a"] |= proxy.node
            run(settings, "local")
        streams = proxy.streams
        if through_hub:
            streams = [tunnel for stream in streams for tunnel in open_tunnels(stream)]
        messages = [each for each in list_messages(streams, "b", "a") if each[0] not in ROLL_CALL]
        return zip(*(split_message(*each) for each in messages), strict=True)

    return tape


def first_third(rows):
    return np.arange(900) < 300


def most_of_the_ill(rows):
    return (np.arange(900) >= 600) | ((rows["state"] == "ill") & (np.arange(900) >= 150))


@pytest.mark.parametrize(
    ("through_hub", "model"), [(False, "auto"), (True, "linear")], ids=["neighbour", "hub"]
)
def test_moving_rows_between_sites_changes_nothing_that_can_be_read(tape, through_hub, model):
    changes = {"through_hub": through_hub, "model": model}
    (before, words), (after, other_words) = (
        tape(rows_at_b, **changes) for rows_at_b in (first_third, most_of_the_ill)
    )
    assert len(before) > 20
    assert before == after
    for own in (words, other_words):
        assert len(np.concatenate(own)) > 20_000
        assert is_uniform(np.concatenate(own))
        # One plain message among many masked ones would pass that, but has small or equal words.
        assert all(np.abs(each.view(np.int64) >> 16).min(initial=2**40) > 16 for each in own)
        assert all(len(np.unique(each)) == len(each) for each in own)


def test_that_fails_when_the_masks_are_taken_out(tape, monkeypatch):
    for name, value in environment_with(WITHOUT_MASKS).items():
        monkeypatch.setenv(name, value)
    _, words = tape(first_third)
    assert not is_uniform(np.concatenate(words))
    assert 300 in np.concatenate(words)  # This is b's own number of rows.


def test_without_secure_aggregation_only_the_variables_can_be_read(tape):
    messages, words = tape(first_third, secure_aggregation=False, dtype="float64")
    channels = [channel for channel, *_ in messages]
    sums = [own for name, own in zip(channels, words, strict=True) if name in SUMMARY_TYPES]
    assert is_uniform(np.concatenate(sums))
    assert not is_uniform(np.concatenate(words))


def test_no_mask_is_used_twice_across_kills_and_changes_of_view(spawn, tmp_path):
    """Rounds are repeated with the same summands, so the same mask would give the same words."""
    settings = secure_sites((300, 200, 250, 100), rounds=60, checkpoint_every=10, eval_every=5)
    settings["topology"] |= {"devices": {"step": "3ms"}}
    settings["topology"]["nodes"]["d"]["away"] = {"from": 41, "to": 50}
    with Proxy() as proxy:
        proxy.record = True
        settings["topology"]["nodes"]["a"] |= proxy.node
        launcher = spawn("run", write(tmp_path, settings), "--out", "out")
        for name, done in (("b", 15), ("c", 25)):
            wait_for_round("out", done)
            os.kill(card("out", name)["pid"], signal.SIGKILL)
            wait_until(lambda name=name: log_of("out", name).count("event=starting") == 2)
        assert launcher.wait() == 0, launcher.stderr.read()
    assert len(summary_of("out")["views"]) >= 2
    messages = list_messages(proxy.streams, "b", "a")
    keys = [content for channel, content in messages if channel == "MaskKeys"]
    assert len(set(keys)) == len(keys) >= 4
    # One member hands a returning site what all have in common, and the others add plain zeros.
    masked = [each for each in messages if any(each[1])]
    words = np.concatenate([split_message(*each)[1] for each in masked])
    assert len(np.unique(words)) == len(words) > 100_000
    assert is_uniform(words)
