import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from dsbo import Data, InputError, Problem
from tests.support.answers import true_hypergradient
from tests.support.builders import (
    NORTH,
    PROBLEMS,
    ROOT,
    SOUTH,
    needs_mnist,
    network,
    ridge,
    sites,
    small,
)
from tests.support.outputs import final_state, result_bytes
from tests.support.proxy import Proxy
from tests.support.tables import rows_of, two_sites

UNRELIABLE = {"kind": "ring", "nodes": 4, "links": {"loss": 0.2}}


def local(rounds=12, **settings):
    return {"algorithm": {"name": "dsgda-local", "rounds": rounds, "batch_size": 16, **settings}}


def stacked(rounds=10, **params):
    problem = {"name": f"{PROBLEMS / 'modules.py'}:Clusters", "params": params}
    return small(4, problem=problem, data=None) | local(rounds, local_steps=10)


@pytest.mark.parametrize(
    "settings",
    [
        small(topology=UNRELIABLE, compression="8-bit", problem={"name": "data-cleaning"})
        | local(),
        small(topology={"kind": "path", "nodes": 4}, compression="none") | local(),
        network() | local(3, local_steps=4),
    ],
    ids=["lossy, compressed, local variables", "plain", "a network"],
)
def test_real_nodes_equal_the_simulator(run, settings):
    real, simulated = (run(settings | {"dtype": "float64"}, b) for b in ("local", "sim"))
    assert real.summary["steps"] == pytest.approx(simulated.summary["steps"], rel=1e-6)
    torch.testing.assert_close(
        (real.x, real.model), (simulated.x, simulated.model), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("changes", [{}, {"compression": "4-bit", "topology.links": {"loss": 0.2}}])
def test_the_fixtures_hypergradient_vanishes_and_the_correction_sums_to_zero(run, changes):
    quick = {"problem.name": f"{PROBLEMS / 'ridge.py'}:QuickRidge"}
    result = run(ridge(name="dsgda-local", rounds=200), overrides=changes | quick)
    start = np.linalg.norm(true_hypergradient(np.zeros(4)))
    assert np.linalg.norm(true_hypergradient(result.x["log_l2"].numpy())) < 0.02 * start
    c = final_state(result.path, 200)["c"]
    assert c.mean(0).abs().max() < 1e-9 * c.abs().max()


@needs_mnist
@pytest.mark.parametrize(
    ("changes", "most"),
    [
        ({}, 10),
        ({"data.partition": "by-label"}, 35),
        pytest.param({"problem.params.log_l2": 6}, 40, marks=pytest.mark.slow),
    ],
)
def test_mnist_takes_a_few_exchanges(run, changes, most):
    stop = {"metric": "test_accuracy", "target": 0.915}
    result = run(ROOT / "configs/mnist-local.yaml", overrides=changes | {"stop": stop})
    assert result.summary["reason"] == "test_accuracy reached 0.915"
    assert result.metrics[-1]["exchanges"] == result.summary["rounds"] <= most


def test_local_steps_follow_the_skew_and_the_links_and_outlast_a_resume(run):
    def steps(settings, **options):
        return run(settings, **options).summary["steps"]["local_steps"]

    def clusters(skewed):
        settings = stacked(linear=True, skewed=skewed)
        return settings | local(1, batch_size=64)

    alike, skewed = steps(clusters(False)), steps(clusters(True))
    far = clusters(False) | {"topology": {"kind": "ring", "nodes": 4, "links": "satellite"}}
    assert skewed < alike < steps(far, out="far")
    assert steps(clusters(False) | local(2, batch_size=64), out="far", resume=True) > alike
    assert steps(clusters(False) | local(1, local_steps=7)) == 7


def test_only_the_start_waits_for_agreements(run):
    topology = {"kind": "ring", "nodes": 8, "links": {"latency": "10ms"}}
    summary = run(small(topology=topology) | local(30)).summary
    assert (summary["agreements"], summary["agreement_seconds"]) == (2, pytest.approx(0.16))
    assert summary["simulated_seconds"] == pytest.approx(0.16 + 30 * 0.01)


def test_a_network_learns_every_class_from_sites_that_hold_one_each(run):
    assert run(stacked(20, skewed=True)).metrics[-1]["val_accuracy"] > 0.9


def test_a_pretrained_networks_strongest_features_are_not_damped(run):
    settings = small(problem={"name": f"{PROBLEMS / 'modules.py'}:Adapted"}, data=None)

    def loss(**params):
        result = run(settings | local(2, local_steps=3), overrides={"problem.params": params})
        return result.metrics[-1]["val_loss"]

    assert loss(pretrained=True) < 0.5 * loss(pretrained=False)


def test_batch_norm_is_pinned_only_under_skew_and_across_a_resume(run, capsys):
    run(stacked(2, norm=True, rows=40))
    assert "BatchNorm" not in capsys.readouterr().err
    settings = stacked(20, norm=True, skewed=True) | {"checkpoint_every": 15}
    result = run(settings)
    assert "BatchNorm keeps the statistics of the start" in capsys.readouterr().err
    assert result.metrics[-1]["val_accuracy"] > 0.9
    whole = result_bytes(result.path)
    (result.path / "private/checkpoint-20.safetensors").unlink()
    assert result_bytes(run(settings, out=result.path, resume=True).path) == whole


class TintedImages(Problem):
    """Each agent's images are slightly brighter than the last one's, if `tint` is not 0."""

    def __init__(self, tint):
        self.tint = tint

    def load(self, agent):
        splits = torch.randn(2, 600, 1, 8, 8) + self.tint * agent.index
        return Data(*((images, images.mean((1, 2, 3))) for images in splits))

    def init(self, data):
        layers = nn.BatchNorm2d(1), nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 1)
        return {"unused": torch.zeros(1)}, nn.Sequential(*layers)

    def upper(self, x, y, batch):
        return (y(batch[0])[:, 0] - batch[1]).square().mean()

    lower = upper


@pytest.mark.parametrize(("tint", "is_pinned"), [(0, False), (0.04, True)])
def test_a_slight_skew_shows_in_a_convolutions_many_values(run, capsys, tint, is_pinned):
    problem = {"name": TintedImages, "params": {"tint": tint}}
    run(small(4, problem=problem, data=None) | local(1, local_steps=1))
    assert ("BatchNorm keeps" in capsys.readouterr().err) == is_pinned


def test_a_local_networks_statistics_stay_at_its_site(run):
    with Proxy() as proxy:
        proxy.record = True
        topology = {"kind": "path", "nodes": {"a": {}, "b": proxy.node}}
        result = run(
            stacked(2, personal=True) | {"topology": topology, "dtype": "float64"}, "local"
        )
    state = load_file(result.path / "nodes/b/private/checkpoint-2.safetensors")
    statistics = torch.cat([v.flatten() for k, v in state.items() if "block_0.layers" in k]).numpy()
    traffic = b"".join(proxy.streams)
    assert len(statistics) > 100
    assert not any(value.tobytes() in traffic for value in statistics if value)


@pytest.mark.parametrize(
    "name", [pytest.param("dsgda-local", marks=pytest.mark.slow), "dsgda-fast", "d-soba"]
)
def test_one_agent_may_hold_all_validation_rows(run, name):
    """x must go where it would if every agent had a copy of those rows."""
    steps = {"eta_x": 0.5, "eta_y": 0.02} if name == "d-soba" else {"alpha": 1000}
    steps |= {"local_steps": 3} if name == "dsgda-local" else {}
    settings = ridge(name=name, rounds=300, **steps) | {
        "eval_every": 300,
        "true_hypergradient": True,
    }
    alone, copied = (
        run(
            settings
            | {"problem": {"name": f"{PROBLEMS / 'ridge.py'}:FirstValidates", "params": params}}
        )
        for params in ({}, {"copies": True})
    )
    for metric in ("val_loss", "true_hypergradient_norm"):
        assert alone.metrics[0][metric] == pytest.approx(copied.metrics[0][metric])
    assert alone.metrics[-1]["val_loss"] == pytest.approx(copied.metrics[-1]["val_loss"], rel=0.02)
    assert (alone.x["log_l2"] - copied.x["log_l2"]).norm() < 0.1 * copied.x["log_l2"].norm()


def test_a_table_may_have_trusted_rows_at_one_site_but_not_at_none(run):
    def marked(text, every):
        header, *rows = text.splitlines()
        marks = ("yes" if every and not i % every else "no" for i in range(len(rows)))
        return "\n".join([f"{header},checked", *map(",".join, zip(rows, marks, strict=True))])

    settings = sites([marked(NORTH, 3), marked(SOUTH, 0)], trusted="checked") | local()
    assert run(settings, "local").metrics[-1]["val_accuracy"] > 0.75
    with pytest.raises(InputError, match="no agent has validation rows"):
        run(sites([marked(NORTH, 0), marked(SOUTH, 0)], trusted="checked") | local())


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [0, 16])
def test_weights_travel_as_far_as_unscaled_targets_need(run, hidden):
    problem = {"name": f"{PROBLEMS / 'modules.py'}:Unscaled", "params": {"hidden": hidden}}
    assert run(small(problem=problem, data=None) | local(60)).metrics[-1]["val_r2"] > 0.95


def test_a_regression_on_heavy_tails_stays_stable(run):
    features = np.random.default_rng(0).lognormal(0, 2, (6000, 10))
    np.savez("a.npz", x=features, y=features.sum(1))
    settings = small(data={"name": "table", "train": "a.npz", "task": "regression"})
    assert run(settings | local(40, batch_size=128)).metrics[-1]["val_r2"] > 0.95


def test_the_last_fit_begins_although_every_device_is_away_in_its_round(run):
    def alphas(**node):
        settings = two_sites(*rows_of(400, features=200), "label-correction", rounds=10)
        settings["algorithm"]["name"] = "dsgda-local"
        for each in settings["topology"]["nodes"].values():
            each |= node
        return [line["alpha"] for line in run(settings).metrics]

    usual = alphas()
    assert usual[-1] < usual[0]
    assert alphas(away={"from": 7, "to": 7}) == usual
