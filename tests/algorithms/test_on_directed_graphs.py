"""Runs on directed and changing graphs."""

import csv

import numpy as np
import pytest
import torch

from dsbo import InputError
from tests.support.answers import distance_to_solution, dsgda_gt, push_pull_weights
from tests.support.builders import (
    LOPSIDED,
    PROBLEMS,
    ROOT,
    STEPS,
    among_five,
    awkward,
    quick_ridge,
    ridge,
    small,
)
from tests.support.outputs import final_state, result_bytes

ONE_PEER = {"kind": "one-peer-exponential", "nodes": list("abcde")}
IN_TURN = among_five("ab cd", "bc de", "ea")
DIRECTED_IN_TURN = among_five("ab cd ad", "bc de", "ea", directed=True)
GRAPHS = {
    "lopsided": LOPSIDED,
    "one peer": ONE_PEER,
    "in turn": IN_TURN,
    "directed in turn": DIRECTED_IN_TURN,
}


def weights_of(topology):
    if topology is ONE_PEER:
        turned = ("abcde"[hop:] + "abcde"[:hop] for hop in (1, 2, 4))
        return [push_pull_weights(zip("abcde", names, strict=True)) for names in turned]
    lists = topology.get("sequence") or [topology["edges"]]
    if not topology.get("directed"):  # pairs take halves, as Metropolis's rule gives them too
        lists = [[*edges, *(edge[::-1] for edge in edges)] for edges in lists]
    return [push_pull_weights(edges) for edges in lists]


def only_mixing(kind, topology, rounds):
    return ridge(name=f"{PROBLEMS / 'mixing.py'}:{kind}", rounds=rounds) | {"topology": topology}


def bytes_by_arc(result):
    rows = csv.DictReader((result.path / "links.csv").read_text().splitlines())
    return {row["from"] + row["to"]: int(row["bytes_sent"]) for row in rows}


@pytest.mark.parametrize(
    ("name", "backend"), [("lopsided", "local"), *((n, "sim") for n in GRAPHS)]
)
def test_dsgda_gt_matches_a_script_of_matrices(run, name, backend):
    result = run(ridge(rounds=100, **STEPS) | {"topology": GRAPHS[name]}, backend)
    state = final_state(result.path, 100, "abcde" if backend == "local" else None)
    expected = dsgda_gt(weights_of(GRAPHS[name]), 100, **STEPS)
    found = {"x": state["x"], "y": state["theta"][:, 0], "z": state["theta"][:, 1]}
    for key, value in found.items():
        np.testing.assert_allclose(value, expected[key], rtol=0, atol=1e-10, err_msg=key)
    np.testing.assert_allclose(result.x["log_l2"], expected["x"].mean(0), rtol=0, atol=1e-10)
    error = np.linalg.norm(expected["x"] - expected["x"].mean(0)) / 5
    assert result.metrics[-1]["consensus_error"] == pytest.approx(error, rel=1e-6)


@pytest.mark.parametrize("name", GRAPHS)
def test_automatic_steps_come_as_close_as_on_an_undirected_graph(run, name):
    # α = 100 leaves 0.0155 on the fixture's own graph.
    result = run(quick_ridge(rounds=1500, alpha=100) | {"topology": GRAPHS[name]})
    assert distance_to_solution(result) == pytest.approx(0.0155, abs=0.0005)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one peer", "in turn"])
def test_dsgda_local_reaches_the_solution_with_doubly_stochastic_weights(run, name):
    settings = quick_ridge(name="dsgda-local", rounds=1000, alpha=100)
    assert distance_to_solution(run(settings | {"topology": GRAPHS[name]})) < 0.05


def test_nodes_equal_the_simulator_with_losses_and_compression_and_count_the_same_bytes(run):
    settings = small(dtype="float64", rounds=45, compression="top-k", eval_every=45)
    settings["topology"] = DIRECTED_IN_TURN | {"links": {"loss": 0.2}}
    changes = {"data.features": 400, "algorithm.eta_y": 1e-4, "algorithm.eta_z": 2e-3}
    real, simulated = (run(settings, backend, overrides=changes) for backend in ("local", "sim"))
    torch.testing.assert_close(
        (real.x, real.model), (simulated.x, simulated.model), rtol=0, atol=1e-10
    )
    state = final_state(real.path, 45, "abcde")
    torch.testing.assert_close(state["u"].sum(0), state["h"].sum(0), rtol=0, atol=1e-10)
    # Only real nodes count the tallies that go along the tree, which leaves out c-d.
    assert bytes_by_arc(real)["cd"] == pytest.approx(bytes_by_arc(simulated)["cd"], rel=0.01)


def test_rounds_send_only_along_the_arcs_whose_turn_it_is(run):
    short, long = (
        bytes_by_arc(run(small(rounds=rounds, topology=DIRECTED_IN_TURN, eval_every=100)))
        for rounds in (3, 33)
    )
    message = 6 * 8 * 4 + 28  # vectors × features × float32, and the frame
    arcs = {"ab", "cd", "ad", "bc", "de", "ea"}
    assert {arc: long[arc] - short[arc] for arc in long} == {
        arc: 10 * message * (arc in arcs) for arc in long
    }


def test_resuming_goes_on_at_the_right_phase(run):
    settings = small(topology=DIRECTED_IN_TURN, compression="random-k")
    first = run(settings, overrides={"algorithm.rounds": 20})
    assert result_bytes(run(settings, out=first.path, resume=True).path) == result_bytes(
        run(settings).path
    )


def test_push_sum_finds_the_plain_mean_where_pulling_leans(run):
    pushed, pulled = (
        final_state(run(only_mixing(kind, LOPSIDED, 60)).path, 60)
        for kind in ("PushSum", "Averaging")
    )
    mean = pushed["first"].mean(0).expand(5, -1)
    torch.testing.assert_close(pushed["y"] / pushed["w"], mean, rtol=0, atol=1e-12)
    assert (pulled["y"] - mean).abs().max() > 0.01


def test_compressed_push_sum_is_refused(run):
    with pytest.raises(InputError, match="compression: push-sum's weight is not compressed"):
        run(only_mixing("PushSum", LOPSIDED, 60), overrides={"compression": "8-bit"})


@pytest.mark.parametrize("compression", ["none", "8-bit"])
def test_lost_links_keep_pushed_sums_and_agreement_on_a_balanced_graph(run, compression):
    lossy = {"topology.links": {"loss": 0.2}, "compression": compression}
    pushed, pulled = (
        final_state(run(only_mixing(kind, ONE_PEER, 100), overrides=lossy).path, 100)
        for kind in ("Pushing", "Averaging")
    )
    torch.testing.assert_close(pushed["y"].sum(0), pushed["first"].sum(0))
    assert pulled["y"].std(0).max() < 1e-6


def test_the_manuals_push_sum_learns(run):
    method = f"{ROOT / 'docs/examples/algorithm/push_sum.py'}:PushSumDsgda"
    changes = {"algorithm.name": method, "topology": LOPSIDED}
    result = run(ROOT / "docs/examples/algorithm/run.yaml", overrides=changes)
    assert result.metrics[-1]["local_test_accuracy"] > 0.9


def test_each_channel_meets_every_phase(run):
    state = final_state(
        run(only_mixing("TwoChannels", among_five("ab cd", "bc de"), 150)).path, 150
    )
    torch.testing.assert_close(state["y"], state["first"].mean(0).expand(5, -1))


def test_members_of_a_sequence_go_on_without_the_absent(run):
    topology = IN_TURN | {"nodes": {name: {} for name in "abde"} | {"c": {"away": {"from": 10}}}}
    result = run(small(topology=topology, rounds=200, dtype="float64"))
    state = final_state(result.path, 200)
    assert result.summary["members"] == list("abde")
    torch.testing.assert_close(state["u"].sum(0), state["h"].sum(0))
    assert result.metrics[-1]["disagreement"] < 0.2 * result.model["weight"].norm()


@pytest.mark.slow
def test_nodes_equal_the_simulator_with_large_messages_on_a_directed_graph(run):
    """They have several chunks, whose pushed columns start in the middle of one."""
    settings = awkward(rounds=12, size=300_000) | {"topology": LOPSIDED, "dtype": "float64"}
    real, simulated = (run(settings, backend) for backend in ("local", "sim"))
    torch.testing.assert_close(real.model, simulated.model, rtol=0, atol=1e-10)
