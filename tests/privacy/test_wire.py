"""Two sets of rows that differ in a row, with the noised sums forced equal, send equal bytes."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsbo_node.net.gen.mixing_pb2 import Frame
from dsbo_node.summaries.base import disclosures_of
from dsbo_node.summaries.catalog import find_summary_types
from dsbo_node.summaries.disclosure import are_allowed_under_privacy
from dsbo_node.summaries.encoding import decode_summary
from tests.privacy.support import own, private, private_sites, table
from tests.support.builders import PROBLEMS, addressed, write
from tests.support.proxy import Proxy
from tests.support.tapes import read_frames

TAPED = PROBLEMS / "taped.py"
SUMMARY_TYPES = {each.__name__: each for each in find_summary_types()}
OWN = {"name": f"{TAPED}:Taped"}
BUILT_IN = {"name": "label-correction", "params": {"model": f"{TAPED}:mlp"}}
# A training row and a validation row each, with a level that no other row has.
# The last training row has a wild cell, and a far one that still counts and gives a long gradient.
ROWS = (
    "x,1990,0,secret-one,worn,0\ny,1990,0,east,worn,1\n",
    "x,-7e6,9e4,secret-two,fine,0\ny,2400,1e9,secret-three,fine,1\n",
)


def frames(stream):
    """Yield the frames of one direction of a connection that do not depend on chance."""
    for frame in read_frames(stream):
        if frame.WhichOneof("body") not in (None, "ping", "pong"):  # signs of life go by the clock
            if frame.HasField("hello"):  # these are drawn for each process
                frame.hello.instance = frame.hello.run_token = frame.hello.user_token = ""
            yield frame.SerializeToString()


def read_document(frame):
    """Return a summary as JSON, or None for a tensor. Any document must be of a listed type."""
    if summary_type := SUMMARY_TYPES.get(frame.chunk.channel):
        assert disclosures_of(summary_type)
        decode_summary(summary_type, frame.data)
        return json.loads(frame.data)
    with pytest.raises(ValueError):
        json.loads(frame.data)
    return None


@pytest.fixture
def traffic(run, monkeypatch, tmp_path):
    monkeypatch.setenv("TAPE", str(tmp_path))

    def traffic(problem, rows):
        settings = private_sites([table(0), table(1) + rows], holdout_fraction=0)
        with Proxy() as proxy:
            proxy.record = True
            settings["topology"]["nodes"]["b"] |= proxy.node
            run(settings | {"problem": problem, "checkpoint_every": 2, "eval_every": 2}, "local")
        found = sorted(filter(None, (list(frames(stream)) for stream in proxy.streams)))
        assert [len(each) > 25 for each in found] == [True, True]
        return found

    return traffic


@pytest.mark.slow
@pytest.mark.parametrize("problem", [OWN, BUILT_IN])
def test_nothing_but_the_noised_sums_depends_on_a_row(traffic, problem):
    assert traffic(problem, ROWS[0]) == traffic(problem, ROWS[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "protection",
    ["gradients", "scores", "tables", "threshold", "classes", "histograms", "init", "times"],
)
def test_that_fails_without_any_one_protection(traffic, monkeypatch, protection):
    monkeypatch.setenv("WITHOUT", protection)
    assert traffic(OWN, ROWS[0]) != traffic(OWN, ROWS[1])


def test_the_cause_and_the_kind_of_a_failure_stay_at_its_site(spawn):
    file = write(Path(), private(problem=own("Failing"), data=None, topology=addressed("ab")))
    nodes = [spawn("node", file, "--name", name, "--out", name) for name in "ab"]
    told, own_message = (node.communicate()[1] for node in nodes)
    assert "`load` returned dict" in own_message
    assert "only its own log has the cause" in told
    assert "returned dict" not in told
    assert [node.returncode for node in nodes] == [1, 2]


def sent_by_b(run, settings):
    """The result, and the JSON documents that the last node of a path has sent to the first."""
    with Proxy() as proxy:
        proxy.record = True
        settings["topology"]["nodes"]["b"] |= proxy.node
        result = run(settings, "local")
    answers = (stream for stream in proxy.streams if not stream.startswith(b"PRI"))
    sent = [Frame.FromString(frame) for stream in answers for frame in frames(stream)]
    for channel in {frame.chunk.channel for frame in sent} & SUMMARY_TYPES.keys():
        assert are_allowed_under_privacy(disclosures_of(SUMMARY_TYPES[channel]))
    documents = [read_document(frame) for frame in sent if frame.HasField("chunk")]
    return result, [document for document in documents if document is not None]


def numbers_in(document):
    if isinstance(document, dict):
        document = list(document.values())
    if not isinstance(document, list):
        return [document]
    return [number for item in document for number in numbers_in(item)]


def is_singled_out(noised, true_counts, rows):
    """Search for the pair of counts that leaves noise whose angle is a whole 2³²-th of a turn.

    That is so for Box and Muller's method on 32 bits, when both of its outputs are used.
    """
    first, second = np.meshgrid(*(value - np.arange(rows + 1) for value in noised), indexing="ij")
    angles = np.arctan2(second, first) * 2**31 / math.pi
    found = np.argwhere(abs(angles - angles.round()) < 5e-6).tolist()
    return list(true_counts) in found and len(found) <= 5


def test_the_search_singles_out_counts_under_continuous_noise():
    angle = 123_456_789 * math.pi / 2**31
    assert is_singled_out([40 + 17.3 * math.cos(angle), 9 + 17.3 * math.sin(angle)], [40, 9], 100)


def test_the_search_does_not_single_out_a_sites_counts(run):
    settings = private_sites([table(0), table(1)], 5) | {"privacy": {"epsilon": 1}}
    Path("test.csv").write_text(table(2, 100))
    settings["topology"]["nodes"]["b"]["data"] = {"train": "b.csv", "test": "test.csv"}
    result, documents = sent_by_b(run, settings)
    scores = [each["splits"] for each in documents if "splits" in each]
    classes = scores[-1]["test"]["classes"]
    noised = np.array([classes["correct"], classes["wrong"]])

    truth = pd.read_csv("test.csv").state
    is_right = truth == np.array(result.predict("test.csv")["prediction"])
    for column, name in enumerate(["fine", "worn"]):
        counts = [(is_right & (truth == name)).sum(), (~is_right & (truth == name)).sum()]
        assert not is_singled_out(noised[:, column], counts, rows=100)
    splits = [split | {"noise_variance": 0} for each in scores for split in each.values()]
    assert all(isinstance(number, int) for number in numbers_in(splits))


@pytest.mark.slow
def test_no_time_is_sent_when_members_change(run):
    nodes = {"a": {"away": {"from": 2, "to": 3}}, "b": {}}
    result, documents = sent_by_b(
        run, private(topology={"kind": "path", "nodes": nodes}, eval_every=1)
    )
    times = re.findall(r'seconds": ([^,}]+)', json.dumps(documents))
    assert len(times) > 3
    assert set(map(float, times)) == {0}
    own_times = [line["seconds"] for line in result.metrics]
    assert own_times == sorted(own_times)
    assert own_times[-1] > own_times[1] > 0
    assert {line["compute_seconds"] for line in result.metrics} == {0}
