"""Top-k and random-k compression."""

import pytest
import torch

from dsbo import InputError
from dsbo_node.engine.mixers.codecs import TopK
from dsbo_node.planning.plan import Plan
from tests.support.answers import distance_to_solution
from tests.support.builders import LOPSIDED, quick_ridge, small
from tests.support.outputs import final_state, result_bytes


@pytest.mark.parametrize("widths", [(20, 0, 3), (40_000, 10)])
def test_top_k_keeps_each_vectors_largest_entries(widths):
    random, codec = torch.Generator().manual_seed(0), TopK(widths, 0.1, torch.device("cpu"))
    vectors = [torch.randn(2, width, generator=random) * 1e4**i for i, width in enumerate(widths)]
    back = codec.decode(codec.encode(torch.cat(vectors, 1)), torch.float32)
    for vector, found in zip(vectors, back.split(widths, 1), strict=True):
        rank = vector.abs().argsort(descending=True).argsort()
        assert torch.equal(found, vector * (rank < -(-vector.shape[1] // 10)))


def test_a_place_outside_its_vector_is_not_believed():
    codec = TopK((10,), 0.1, torch.device("cpu"))
    payloads = codec.encode(torch.ones(1, 10))
    payloads[0, -2] = 10
    assert not codec.decode(payloads, torch.float32).isfinite().all()


@pytest.mark.parametrize(("name", "bytes_each"), [("top-k", 6), ("random-k", 4)])
def test_a_message_has_the_size_of_its_share(run, name, bytes_each):
    settings = small(2, compression={"name": name, "share": "25%"}, eval_every=100)
    short, long = (run(settings, overrides={"algorithm.rounds": r}).summary for r in (5, 15))
    assert long["bytes_sent"] - short["bytes_sent"] == 10 * 2 * (6 * 2 * bytes_each + 28)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["top-k", "random-k"])
@pytest.mark.parametrize(
    "settings",
    [
        quick_ridge(rounds=3000, alpha=100),
        quick_ridge(rounds=3000, alpha=100) | {"topology": LOPSIDED},
        quick_ridge(name="dsgda-local", rounds=3000, alpha=100),
    ],
    ids=["dsgda-gt", "directed", "dsgda-local"],
)
def test_a_quarter_of_the_entries_still_reach_the_solution(run, name, settings):
    result = run(settings | {"compression": {"name": name, "share": 0.25}})
    assert distance_to_solution(result) < 0.05


def test_random_k_is_the_same_on_nodes_and_keeps_the_trackers_sum(run):
    settings = small(compression="random-k", dtype="float64", rounds=20)
    real, simulated = (run(settings, backend) for backend in ("local", "sim"))
    torch.testing.assert_close(real.model, simulated.model, rtol=0, atol=1e-10)
    state = final_state(simulated.path, 20)
    torch.testing.assert_close(state["u"].sum(0), state["h"].sum(0), rtol=0, atol=1e-10)


def test_top_k_resumes_with_its_copies_and_its_share(run):
    settings = small(compression={"name": "top-k", "share": 0.3})
    first = run(settings, overrides={"algorithm.rounds": 20})
    with pytest.raises(InputError, match=r"compression.share is 0.3 in the earlier run but 0.5"):
        run(settings, out=first.path, resume=True, overrides={"compression.share": 0.5})
    resumed = run(settings, out=first.path, resume=True)
    assert result_bytes(resumed.path) == result_bytes(run(settings).path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compression": "topk"}, "did you mean 'top-k'"),
        ({"compression": {"name": "top-k", "share": 10}}, "compression.share"),
        ({"compression": "top-k", "algorithm": {"name": "dsgda-fast"}}, "unstable under top-k"),
    ],
)
def test_refuses_with_the_fix(settings, message):
    with pytest.raises(InputError, match=message):
        Plan.read(small(**settings))
