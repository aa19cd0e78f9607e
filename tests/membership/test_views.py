"""Absences that the run file plans, in the simulator and on real nodes."""

import csv

import numpy as np
import pytest
import torch

from dsbo import InputError
from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.real_node_requirements import require_distributable
from tests.support.answers import exact_solution
from tests.support.builders import NORTH, PROBLEMS, ROOT, SOUTH, network, ridge, sites, small
from tests.support.outputs import final_state, metrics_of, result_bytes, schema_of

METHODS = ["dsgda-gt", "dsgda-fast", "dsgda-local"]
COMING_AND_GOING = {
    "a": {"away": [{"from": 5, "to": 11}]},
    "b": {},
    "c": {"away": [{"from": 1, "to": 7}, {"from": 17}]},
    "d": {},
}


def method(name, rounds=20):
    steps = {"local_steps": 3} if name == "dsgda-local" else {}
    return {"name": name, "rounds": rounds, "batch_size": 8, **steps}


def changing(name, nodes=COMING_AND_GOING, **settings):
    topology = {"kind": "complete", "nodes": nodes}
    return (
        small(topology=topology, algorithm=method(name), dtype="float64", eval_every=4) | settings
    )


def assert_equal_to_rounding(real, simulated):
    torch.testing.assert_close(
        (real.x, real.model), (simulated.x, simulated.model), rtol=0, atol=1e-8
    )
    assert real.summary["views"] == simulated.summary["views"]
    for ours, theirs in zip(real.metrics, simulated.metrics, strict=True):
        assert ours["members"] == theirs["members"]
        assert ours["val_loss"] == pytest.approx(theirs["val_loss"], rel=1e-7)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dsgda-local", {"problem": {"name": "data-cleaning"}}),
        pytest.param("dsgda-gt", {"compression": "8-bit"}, marks=pytest.mark.slow),
        pytest.param("dsgda-fast", {"problem": {"name": "data-cleaning"}}, marks=pytest.mark.slow),
        pytest.param(
            "dsgda-local",
            {"problem": {"name": "label-correction", "params": {"model": "mlp", "widths": [4]}}},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_simulator_equals_real_nodes_as_they_come_and_go(run, name, settings):
    real, simulated = (run(changing(name, **settings), backend) for backend in ("local", "sim"))
    assert_equal_to_rounding(real, simulated)
    assert real.summary["members"] == ["a", "b", "d"]
    assert real.summary["views"] == [
        {"from": 1, "left": ["c"]},
        {"from": 5, "left": ["a"]},
        {"from": 8, "joined": ["c"]},
        {"from": 12, "joined": ["a"]},
        {"from": 17, "left": ["c"]},
    ]
    assert [line["members"] for line in real.metrics] == [3, 3, 3, 4, 4, 3]
    assert metrics_of(real.path / "nodes" / "a") == real.metrics
    sent = [line["bytes_sent"] for line in real.metrics]
    assert sent == sorted(sent)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_the_members_reach_the_exact_solution_of_their_own_problem(run, name):
    settings = ridge(name=name, rounds=600 if name == "dsgda-local" else 1500, alpha=100)
    settings["problem"]["name"] = f"{PROBLEMS / 'ridge.py'}:QuickRidge"
    whole = run(settings)
    away = {"a": {"away": {"from": 20}}, "d": {"away": {"from": 10, "to": 30}}}
    settings["topology"]["nodes"] = {node: away.get(node, {}) for node in "abcde"}
    fewer = run(settings)
    members = ["abcde".index(node) for node in fewer.summary["members"]]
    own, everyones = exact_solution(members), exact_solution(range(5))
    error = np.linalg.norm(fewer.x["log_l2"].numpy() - own)
    assert error < 1.5 * np.linalg.norm(whole.x["log_l2"].numpy() - everyones) + 0.005
    assert error < np.linalg.norm(own - everyones) / 5


def test_trackers_and_corrections_keep_their_means(run):
    states = {name: final_state(run(changing(name)).path, 20) for name in METHODS}
    gt, fast, local = states.values()
    for tracker, tracked in [
        (gt["u"], gt["h"]),
        (gt["v"], gt["delta"]),
        (fast["v"], fast["d"]),
        (local["upper.v"], local["upper.d"]),
        *((state["c"], 0 * state["c"]) for state in (fast, local)),
    ]:
        assert len(tracker) == 3
        assert tracker.abs().max() > 1e-6
        torch.testing.assert_close(tracker.mean(0), tracked.mean(0), rtol=0, atol=1e-11)


def test_an_agent_that_hears_only_zeros_gets_no_negative_square():
    graph = Plan.read(small(topology={"kind": "random-regular", "nodes": 50})).graph
    is_up = ~(graph.edges == 0).any(axis=1) & (np.arange(len(graph.edges)) % 3 > 0)
    squares = torch.zeros(50, 100)
    squares[0] = torch.linspace(0.1, 9, 100)
    matrix = MixingMatrix(graph, range(50), graph.all_links, is_up)
    assert torch.equal(matrix.mix_all(squares, gain=1.0), squares)


def restless_ring(name, rounds):
    """An agreement crosses this ring in 12 hops. Its members change before rounds 3 to 12."""
    nodes = {f"n{number}": {} for number in range(12)}
    nodes["n5"] = {"away": [{"from": first, "to": first} for first in range(3, 12, 2)]}
    nodes["n6"] = {"away": {"from": 9}}
    topology = {"kind": "ring", "nodes": nodes, "links": {"latency": "1ms"}}
    return changing(name) | {"topology": topology, "algorithm": method(name, rounds)}


@pytest.mark.parametrize("name", ["dsgda-local", "dsgda-fast"])
def test_changes_in_quick_succession_share_one_later_agreement(run, name):
    def find_imbalance(rounds, **options):
        path = run(restless_ring(name, rounds), **options).path
        return float(final_state(path, rounds)["c"].sum(0).abs().max())

    assert find_imbalance(3) < 1e-11  # The first change gets its agreement at once.
    assert find_imbalance(48, out="out") > 1e-6
    assert find_imbalance(49, out="out", resume=True) < 1e-11


@pytest.mark.slow
def test_real_nodes_share_that_agreement_as_the_simulator_does(run):
    settings = restless_ring("dsgda-local", 52)
    assert_equal_to_rounding(run(settings, "local"), run(settings))


def test_a_device_that_is_never_there_changes_nothing(run):
    nodes = {"a": {}, "b": {}, "c": {}}
    slow = {"away": {"from": 1}, "device": {"step": "1h"}}
    timed = {"topology.devices": {"step": "1ms"}}
    alone = run(changing("dsgda-fast", nodes), overrides=timed)
    beside = run(changing("dsgda-fast", nodes | {"d": slow}), overrides=timed)
    assert result_bytes(beside.path) == result_bytes(alone.path)
    assert beside.summary["simulated_seconds"] == alone.summary["simulated_seconds"]
    absent = list(csv.DictReader((beside.path / "devices.csv").read_text().splitlines()))[-1]
    assert {float(absent[key]) for key in ("bytes_sent", "compute_seconds", "rounds")} == {0}


def test_a_site_keeps_its_local_variables_unless_it_has_lost_them(run):
    def row_weights(**view):
        settings = changing("dsgda-fast", dict.fromkeys("abc"), problem={"name": "data-cleaning"})
        views = [{"from": 15, "left": ["c"]}, {"from": 20, "joined": ["c"], **view}]
        state = final_state(run(settings, overrides={"topology.views": views}).path, 20)
        return state["x"][2].std()

    assert row_weights() > 5 * row_weights(fresh=["c"])


@pytest.mark.parametrize("name", METHODS)
def test_a_resumed_simulation_has_the_same_bytes(run, name, tmp_path):
    settings = changing(name, compression="8-bit", problem={"name": "data-cleaning"})
    whole = run(settings)
    for rounds in (4, 9):
        stop = {"stop": {"metric": "round", "target": rounds, "better": "higher"}, "eval_every": 1}
        out = run(settings | {"guard": False}, overrides=stop).path
        resumed = run(settings | {"guard": False}, out=out, resume=True)
        assert result_bytes(resumed.path) == result_bytes(run(settings | {"guard": False}).path)
        assert resumed.summary["views"] == whole.summary["views"]


def test_whom_an_absence_cuts_off_is_absent_too(run):
    nodes = {name: {} for name in "abcde"} | {"b": {"away": {"from": 3}}}
    result = run(changing("dsgda-gt", nodes), overrides={"topology.kind": "path"})
    assert result.summary["members"] == ["c", "d", "e"]


def test_a_fleet_that_is_all_away_learns_nothing_and_says_so(run, capsys):
    nodes = {name: {"away": {"from": 0}} for name in "abc"}
    result = run(changing("dsgda-fast", nodes))
    assert not any(value.any() for value in result.model.values())
    assert result.metrics[-1]["oracle_calls"] == 0
    assert result.summary["members"] == []
    assert "every device was away in every round" in capsys.readouterr().err
    with pytest.raises(InputError, match="no node stays for round 1"):
        run(changing("dsgda-fast", nodes), "local")


def test_a_fleet_goes_on_after_rounds_without_anyone(run):
    nodes = {"a": {"away": {"from": 5, "to": 8}}, "b": {"away": {"from": 1, "to": 8}}}
    result = run(changing("dsgda-local", nodes))
    losses = [line["val_loss"] for line in result.metrics]
    assert losses[1] == losses[2] > losses[-1]
    assert "nothing was learnt in 4 of 20 rounds" in result.summary["warnings"][0]


def test_rounds_pass_while_nobody_has_validation_rows(run):
    settings = changing("dsgda-fast", {"a": {"away": {"from": 5, "to": 6}}, "b": {}})
    settings["weighting"] = {"b": 0}
    assert "nothing was learnt in 2 of 20" in run(settings).summary["warnings"][0]


def test_patience_counts_from_the_last_change_of_view(run):
    stop = {"metric": "round", "patience": 8, "better": "lower"}
    result = run(changing("dsgda-fast", {"a": {}, "b": {"away": {"from": 6}}}, stop=stop))
    assert result.summary["reason"] == "round has not improved since round 8"


def test_a_view_after_the_last_round_is_replayed_but_replaces_no_result(run):
    settings, views = changing("dsgda-fast", dict.fromkeys("abc")), [{"from": 21, "left": ["a"]}]
    assert run(settings, overrides={"topology.views": views}).summary["views"] == views
    out = run(settings).path
    before = result_bytes(out)
    run(settings, overrides={"topology.nodes": ["b", "c"]}, out=out, resume=True)
    assert result_bytes(out) == before


@pytest.mark.slow
def test_a_warm_start_takes_no_shared_variables_from_a_site_that_left(run):
    settings = changing("dsgda-fast", {"a": {}, "b": {}, "c": {"away": {"from": 3}}})
    out = run(settings, "local").path
    expected = run(settings | {"init_from": out}).metrics[0]["val_loss"]
    (out / "result.safetensors").unlink()  # as where each site has its own directory
    found = run(settings | {"init_from": out}).metrics[0]["val_loss"]
    assert found == pytest.approx(expected, rel=1e-12)


def test_tables_are_scaled_by_those_who_begin(run):
    settings = sites([NORTH, SOUTH, SOUTH]) | {"dtype": "float64"}
    late = {"topology.nodes.c.away": {"from": 1, "to": 4}}
    real, simulated = (run(settings, backend, overrides=late) for backend in ("local", "sim"))
    assert_equal_to_rounding(real, simulated)
    assert schema_of(simulated)["schema"] == schema_of(run(sites([NORTH, SOUTH])))["schema"]


@pytest.mark.slow
def test_pinned_batch_norms_stay_those_of_the_first_members(run):
    settings = changing("dsgda-local", problem=network()["problem"])
    settings["data"] = settings["data"] | {"partition": "by-label"}
    real, simulated = (run(settings, backend) for backend in ("local", "sim"))
    assert_equal_to_rounding(real, simulated)


def test_a_users_algorithm_needs_the_hook(run):
    example = {"name": f"{ROOT / 'docs/examples/algorithm/gossip.py'}:GossipDsgda", "rounds": 20}
    real, simulated = (run(changing("", algorithm=example), b) for b in ("local", "sim"))
    assert_equal_to_rounding(real, simulated)
    without = {"name": f"{PROBLEMS / 'algorithms.py'}:Descent"}
    with pytest.raises(InputError, match=r"Descent cannot go on .* define `change_view`"):
        run(changing("", algorithm=without))
    with pytest.raises(InputError, match="d-soba cannot go on"):
        run(changing("", algorithm={"name": "d-soba", "eta_x": 1, "eta_y": 1}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"topology.nodes.a.away": {"from": 5, "to": 4}}, "lies before from"),
        ({"topology.nodes.a.away": {"form": 5}}, "did you mean 'from'"),
        ({"topology.views": [{"from": 2, "left": ["e"]}]}, "'e' is not among the nodes"),
        ({"topology.views": [{"from": 2}, {"from": 2}]}, "must be later"),
        ({"absence": {"after": 30}}, "such as 30s"),
        ({"absence": {"after": "1s"}}, "more than half of the nodes, but round 5 has 2"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        require_distributable(Plan.read(changing("dsgda-gt"), changes))
