"""The simulator, its clock, lossy links and compression."""

import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dsbo import InputError
from dsbo_node.engine.comm.mixing_matrix import MixingMatrices
from dsbo_node.engine.mixers.codecs import Quantiser
from dsbo_node.planning.plan import Plan
from tests.support.builders import (
    ROOT,
    ridge,
    small,
)
from tests.support.outputs import (
    final_state,
    result_bytes,
)
from tests.support.user_code.ridge import FIXTURE

UNRELIABLE = {"links": {"loss": "20%"}}


def fleet(nodes=4, rounds=20, kind="ring", **topology):
    return small(
        rounds=rounds, topology={"kind": kind, "nodes": nodes, **topology}, dtype="float64"
    )


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    "overrides",
    [
        {"data.partition": "dirichlet", "algorithm.inner_steps": 2},
        {
            "algorithm": {"name": "dsgda-fast", "rounds": 20, "batch_size": 8},
            "compression": "4-bit",
            "problem.name": "data-cleaning",
        },
    ],
    ids=["plain", "compressed"],
)
def test_the_simulator_equals_real_nodes_on_lossy_links(run, overrides):
    real, simulated = (run(fleet(**UNRELIABLE), b, overrides=overrides) for b in ("local", "sim"))
    torch.testing.assert_close(
        (real.x, real.model), (simulated.x, simulated.model), rtol=0, atol=1e-10
    )
    for name in ("val_loss", "local_test_accuracy", "disagreement", "hypergradient_norm"):
        assert real.metrics[-1][name] == pytest.approx(simulated.metrics[-1][name], rel=1e-7)


def test_a_fleet_in_several_blocks_equals_one_in_a_single_block(run, monkeypatch):
    whole = run(fleet(9))
    monkeypatch.setattr("dsbo_node.data.stacked_split.MAX_VALUES_IN_A_BLOCK", 150)
    torch.testing.assert_close(run(fleet(9)).model, whole.model, rtol=0, atol=1e-14)


@pytest.mark.parametrize("compression", ["none", "4-bit"])
def test_trackers_stay_right_when_links_miss_rounds(run, compression):
    result = run(fleet(rounds=60, **UNRELIABLE) | {"compression": compression})
    state = final_state(result.path, 60)
    torch.testing.assert_close(state["u"].mean(0), state["h"].mean(0), rtol=0, atol=1e-11)
    assert result_bytes(result.path) != result_bytes(run(fleet(rounds=60)).path)


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["8-bit", "4-bit"])
def test_compression_and_loss_still_reach_the_exact_solution(run, compression):
    overrides = {"compression": compression, "topology.links": {"loss": 0.2}}
    result = run(ridge(name="dsgda-fast", rounds=400, alpha=100), overrides=overrides)
    assert np.linalg.norm(result.x["log_l2"].numpy() - FIXTURE["solution"]["x"]) < 0.05


@given(st.lists(st.integers(0, 300), min_size=1, max_size=3), st.sampled_from([4, 8]))
def test_rounding_errs_by_half_a_step_of_each_vectors_own_size(widths, bits):
    random = torch.Generator().manual_seed(sum(widths))
    vectors = [torch.randn(2, width, generator=random) * 1e4**i for i, width in enumerate(widths)]
    codec = Quantiser(widths, bits, torch.device("cpu"))
    payloads = codec.encode(torch.cat(vectors, 1))
    assert payloads.shape[1] == -(-sum(widths) * bits // 8) + 2 * sum(-(-w // 128) for w in widths)
    for vector, back in zip(
        vectors, codec.decode(payloads, torch.float32).split(widths, 1), strict=True
    ):
        if vector.numel():
            assert (vector - back).abs().max() <= 0.51 * vector.abs().max() / (2 ** (bits - 1) - 1)


def test_links_are_down_as_often_as_told():
    weights = MixingMatrices(Plan.read(fleet(300, **UNRELIABLE)).graph, range(1), 0)
    share_up = np.mean([weights.edges_up(exchange) for exchange in range(200)])
    assert share_up == pytest.approx(0.8, abs=0.01)


MESSAGE = 6 * 8 * 8 + 28  # bytes: vectors × features × float64, and the frame


@pytest.mark.parametrize(
    ("topology", "per_round", "limit"),
    [
        ({"links": {"latency": "40ms"}, "devices": {"step": "10ms"}}, 0.04, "latency"),
        ({"links": {"latency": "5ms"}, "devices": {"step": "10ms"}}, 0.01, "latency"),
        (
            {"links": {"bandwidth": "8kbit/s", "latency": "1ms"}},
            MESSAGE / 1000 + 0.001,
            "the link's bandwidth",
        ),
        ({"devices": {"uplink": "1kB/s"}}, 2 * MESSAGE / 1000, "the sender's uplink"),
        (
            {"devices": {"downlink": "1kB/s"}, "kind": "complete"},
            3 * MESSAGE / 1000,
            "the receiver's downlink",
        ),
    ],
)
def test_the_virtual_clock_against_arithmetic(run, topology, per_round, limit):
    summary = run(fleet(**topology)).summary
    assert summary["simulated_seconds"] == pytest.approx(20 * per_round)
    assert summary["slowest_link"]["limit"] == limit


def test_the_slowest_link_is_named_and_waited_for(run):
    edges = [["a", "b"], ["b", "c", {"preset": "satellite", "jitter": "0ms"}], ["c", "d"]]
    result = run(fleet(list("abcd"), kind=None, edges=edges, links="lan"))
    assert {result.summary["slowest_link"][end] for end in ("from", "to")} == {"b", "c"}
    devices = {row["node"]: row for row in rows(result.path / "devices.csv")}
    assert float(devices["b"]["wait_seconds"]) == pytest.approx(20 * 0.3, rel=0.01)
    assert int(devices["b"]["bytes_sent"]) > 1.5 * int(devices["a"]["bytes_sent"])


@pytest.mark.slow
def test_profiles_slow_real_nodes_without_changing_their_result(run):
    slowed = run(fleet(2, links={"latency": "50ms"}, devices={"step": "20ms"}), "local")
    assert slowed.summary["seconds"] >= 0.9 * 20 * 0.05  # noise can only make it slower
    assert result_bytes(slowed.path) == result_bytes(run(fleet(2), "local").path)


def test_mixes_have_their_shares_and_units_are_required():
    fleet_of = Plan.read(ROOT / "configs/edge-fleet.yaml").graph.fleet
    assert fleet_of.presets.count("phone") == 600
    assert (fleet_of.loss == 0.05).mean() == 0.3
    for topology, message in [
        ({"links": {"bandwidth": 20}}, "20Mbit/s"),
        ({"devices": "fone"}, "'phone'"),
    ]:
        with pytest.raises(InputError, match=message):
            Plan.read(fleet(**topology))
