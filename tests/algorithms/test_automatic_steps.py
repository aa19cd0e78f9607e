import random

import numpy as np
import pytest
import torch

from dsbo import InputError
from tests import grid
from tests.support.answers import true_hypergradient
from tests.support.builders import (
    ROOT,
    awkward,
    needs_mnist,
    ridge,
    small,
)
from tests.support.outputs import (
    result_bytes,
)
from tests.support.user_code.ridge import FIXTURE

BOTH = ["dsgda-fast", "dsgda-gt"]


def automatic(name, rounds=60, **settings):
    return small(algorithm={"name": name, "rounds": rounds, "batch_size": 16}, **settings)


@pytest.mark.parametrize("case", random.Random(0).sample(grid.CASES, 9), ids=str)
def test_a_slice_of_the_grid(case):
    figures = grid.measure(case, seed=0)
    assert grid.holds(*figures), figures


@pytest.mark.parametrize("seed", range(3))
def test_two_unlike_agents_with_tiny_features_do_not_overshoot(seed):
    figures = grid.measure(("dsgda-local", "ring", 2, 0.01, "dirichlet"), seed)
    assert grid.holds(*figures), figures


@pytest.mark.parametrize("seed", [1, 3])
def test_a_falling_curvature_does_not_push_unlike_agents_apart(seed):
    figures = grid.measure(("dsgda-fast", "star", 32, 0.01, "dirichlet"), seed)
    assert grid.holds(*figures), figures


@pytest.mark.parametrize("name", BOTH)
def test_the_true_hypergradient_nearly_vanishes_on_the_fixture(run, name):
    start = true_hypergradient(np.zeros(4))
    np.testing.assert_allclose(start, FIXTURE["hypergradient_at_zero"], atol=1e-12)
    x = run(ridge(name=name, rounds=400)).x["log_l2"].numpy()
    assert np.linalg.norm(true_hypergradient(x)) < 0.02 * np.linalg.norm(start)


def test_curvature_is_the_largest_eigenvalue_at_any_agent(run):
    def gram(rows):
        features = np.array(rows[0])
        return features.T @ features / len(features)

    hessians = [gram(a["train"]) + np.eye(4) + gram(a["val"]) / 10 for a in FIXTURE["agents"]]
    found = run(ridge(rounds=1)).metrics[0]["curvature"]
    assert found == pytest.approx(np.linalg.eigvalsh(hessians).max(), rel=0.03)


@pytest.mark.parametrize("name", [*BOTH, "dsgda-local"])
def test_a_penalty_that_x_drives_up_unannounced_does_not_diverge(run, name):
    problem = {"name": f"{ROOT}/tests/support/user_code/awkward.py:Stiffening"}
    metrics = run(
        automatic(name, 120 if name == "dsgda-local" else 400, problem=problem, data=None)
    ).metrics
    assert metrics[-1]["curvature"] > 10 * metrics[0]["curvature"]
    assert max(line["val_loss"] for line in metrics[1:]) < metrics[0]["val_loss"]


def test_tuning_halves_the_synthetic_validation_loss(run):
    config, data = ROOT / "configs" / "mnist-fast.yaml", {"data": {"name": "synthetic"}}
    tuned, frozen = (run(config, overrides=data | o) for o in ({}, {"algorithm.eta_x": 0}))
    assert not frozen.x["log_l2"].any()
    assert tuned.metrics[-1]["val_loss"] < frozen.metrics[-1]["val_loss"] / 2
    assert tuned.summary["steps"].keys() == {"alpha", "eta_x", "eta_z", "curvature"}


@pytest.mark.parametrize("name", BOTH)
def test_nodes_choose_the_same_steps_as_the_simulator(run, name):
    real, simulated = (run(automatic(name, 25, dtype="float64"), b) for b in ("local", "sim"))
    assert real.summary["steps"] == pytest.approx(simulated.summary["steps"], rel=1e-9)
    torch.testing.assert_close(
        (real.x, real.model), (simulated.x, simulated.model), rtol=0, atol=1e-10
    )


def test_one_given_step_implies_the_other(run):
    steps = run(automatic("dsgda-gt"), overrides={"algorithm.eta_z": 0.02}).summary["steps"]
    assert (steps["eta_y"], steps["eta_z"]) == (0.002, 0.02)


@needs_mnist
@pytest.mark.parametrize(("partition", "rounds"), [("iid", 120), ("by-label", 180)])
def test_mnist_is_quick(run, partition, rounds):
    stop = {"metric": "test_accuracy", "target": 0.915}
    overrides = {"data.partition": partition, "stop": stop, "eval_every": 20}
    assert (
        run(ROOT / "configs" / "mnist-fast.yaml", overrides=overrides).summary["rounds"] <= rounds
    )


def test_a_target_stops_all_nodes_at_the_first_evaluation_that_meets_it(run):
    result = run(automatic("dsgda-fast", 1000, stop={"target": 0.3}, eval_every=5), "local")
    *before, last = (line["val_loss"] for line in result.metrics)
    assert last <= 0.3 < min(before)
    assert (result.summary["status"], result.summary["reason"]) == (
        "finished",
        "val_loss reached 0.3",
    )
    assert len({result_bytes(folder) for folder in (result.path / "nodes").iterdir()}) == 1


def test_a_plateau_stops_the_run_and_resuming_respects_it(run):
    settings = automatic("dsgda-fast", 5000, stop={"patience": 60, "tolerance": 0.05})
    result = run(settings)
    best = result.metrics[-4]
    assert result.summary["reason"].endswith(f"since round {best['round']}")
    assert min(line["val_loss"] for line in result.metrics[-3:]) >= 0.95 * best["val_loss"]
    assert run(settings, out=result.path, resume=True).summary["rounds"] == best["round"] + 60


@pytest.mark.parametrize(
    ("stop", "message"),
    [
        ({"metric": "tset_accuracy", "target": 1}, "'test_accuracy'"),
        ({"metric": "test_accuracy", "target": 91}, "0.9 for 90%"),
    ],
)
def test_a_stop_that_could_never_come_is_refused(run, stop, message):
    with pytest.raises(InputError, match=message):
        run(small(stop=stop))


def test_stacked_layers_with_unscaled_targets_do_not_diverge(run):
    metrics = run(
        awkward(kind="Deep") | {"algorithm": {"name": "dsgda-fast", "rounds": 150}}
    ).metrics
    assert metrics[-1]["val_r2"] > 0.6


def test_a_head_is_exported_with_the_backbone_that_it_fits(run):
    features = np.random.default_rng(0).lognormal(0, 1.5, (500, 4))
    np.savez("a.npz", x=features, y=features[:, 0] * features[:, 1] + features[:, 2])
    data = {"name": "table", "train": "a.npz", "task": "regression"}
    settings = small(2, problem={"name": "hyper-representation"}, data=data)
    metrics = run(settings | {"algorithm": {"name": "dsgda-fast", "rounds": 200}}).metrics
    assert metrics[-1]["val_loss"] < metrics[0]["val_loss"]


def test_a_run_that_learnt_nothing_says_so(run, capsys):
    result = run(automatic("dsgda-fast"), overrides={"algorithm.eta_z": 1e-9})
    assert "has not fallen" in result.summary["warnings"][-1]
    assert "has not fallen" in capsys.readouterr().err


@pytest.mark.parametrize("name", BOTH)
def test_on_a_deep_graph_maxima_ride_on_the_exchanges(run, name):
    topology = {"kind": "path", "nodes": 24, "links": {"latency": "10ms"}}
    settings = automatic(name, 130, topology=topology, checkpoint_every=30)
    result = run(settings)
    first, *_, last = result.metrics
    assert result.summary["agreements"] == 1 + (name == "dsgda-fast")
    assert (last["curvature"] != first["curvature"], result.x["log_l2"].any()) == (True, True)
    whole = result_bytes(result.path)
    (result.path / "private/checkpoint-130.safetensors").unlink()
    assert result_bytes(run(settings, out=result.path, resume=True).path) == whole
