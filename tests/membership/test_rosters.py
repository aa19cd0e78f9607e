"""`--resume` with nodes added or removed."""

import pytest
import torch

from dsbo import InputError
from tests.support.builders import NORTH, SOUTH, addressed, sites, small, write
from tests.support.outputs import contents, result_bytes, schema_of

FAST = {"name": "dsgda-fast", "rounds": 20, "batch_size": 8}


def among(names, rounds):
    topology = {"kind": "complete", "nodes": list(names)}
    return small(topology=topology, algorithm=FAST | {"rounds": rounds}, dtype="float64")


@pytest.mark.parametrize("backend", ["sim", pytest.param("local", marks=pytest.mark.slow)])
def test_a_changed_roster_is_one_more_view(run, backend):
    first = run(among("abc", 20), backend)
    history = first.metrics
    resumed = run(among("bcd", 40), backend, out=first.path, resume=True)
    assert resumed.metrics[:2] == history
    assert resumed.summary["members"] == ["b", "c", "d"]
    assert resumed.summary["views"] == [{"from": 21, "left": ["a"], "joined": ["d"]}]

    replay = {"topology.views": resumed.summary["views"]}
    replayed = run(
        among("abcd", 20),
        overrides={"topology.nodes": dict.fromkeys("abc") | {"d": {"away": {"from": 1}}}},
    )
    replayed = run(among("abcd", 40), overrides=replay, out=replayed.path, resume=True)
    torch.testing.assert_close(resumed.model, replayed.model, rtol=0, atol=1e-9)

    again = run(among("bcd", 40), backend, out=first.path, resume=True)
    assert again.summary["views"] == resumed.summary["views"]
    back = run(among("abcd", 60), backend, out=first.path, resume=True)
    assert (back.summary["members"], len(back.metrics)) == (list("abcd"), 4)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", "sim"])
def test_an_added_site_takes_the_runs_preprocessing(run, backend):
    first = run(sites([NORTH, SOUTH]), backend)
    schema, before = schema_of(first)["schema"], result_bytes(first.path)
    resumed = run(sites([NORTH, SOUTH, SOUTH], rounds=20), backend, out=first.path, resume=True)
    assert (schema_of(resumed)["schema"], resumed.summary["members"]) == (schema, list("abc"))
    assert result_bytes(first.path) != before


def test_what_cannot_take_another_roster_is_refused_and_stays(run):
    dealt = {"data.partition": "by-label"}
    second_order = {"algorithm": {"name": "d-soba", "eta_x": 0.1, "eta_y": 0.01, "rounds": 20}}
    for changes, names, message in [
        (dealt, "abcd", "none left for d"),
        ({}, "xy", "none of its nodes"),
        (second_order, "ab", "d-soba cannot go on when nodes come or go"),
    ]:
        out = run(among("abc", 20), overrides=changes).path
        before = contents(out)
        with pytest.raises(InputError, match=message):
            run(among(names, 20), overrides=changes, out=out, resume=True)
        assert contents(out) == before


def test_removing_a_node_leaves_the_others_their_rows(run):
    dealt = {"data.partition": "by-label"}
    out = run(among("abc", 20), overrides=dealt | {"weighting": {"b": 2}}).path
    assert run(among("ac", 30), overrides=dealt, out=out, resume=True).summary["rounds"] == 30


@pytest.mark.slow
def test_a_new_folder_must_know_the_nodes_that_were_removed(run, spawn, tmp_path):
    out = run(among("abc", 20), "local").path
    file = write(tmp_path, among("", 40) | {"topology": addressed("bcd")})
    nodes = [spawn("node", file, "--name", name, "--out", out) for name in "bc"]
    new = spawn("node", file, "--name", "d", "--out", "elsewhere")
    assert (new.wait(), "the list of all nodes so far" in new.stderr.read()) == (2, True)
    assert [node.wait() for node in nodes] == [2, 2]
