import numpy as np
import pytest
import torch

from tests.support.builders import (
    ROOT,
    STEPS,
    awkward,
    needs_mnist,
    ridge,
    small,
)
from tests.support.outputs import (
    final_state,
)
from tests.support.user_code.ridge import FIXTURE, Ridge


@pytest.mark.parametrize("backend", ["local", "sim"])
@pytest.mark.parametrize("inner_steps", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_matches_every_trajectory_of_the_fixture(run, tmp_path, backend, inner_steps):
    ours = [t for t in FIXTURE["trajectories"] if t["settings"]["inner_steps"] == inner_steps]
    assert len(ours) == 4
    for number, expected in enumerate(ours):
        settings = expected["settings"]
        run(ridge(**settings), backend, out=tmp_path / "out", resume=number > 0)
        state = final_state(
            tmp_path / "out", settings["rounds"], "abcde" if backend == "local" else None
        )
        found = {"x": state["x"], "y": state["theta"][:, 0], "z": state["theta"][:, 1]}
        for name, value in found.items():
            np.testing.assert_allclose(value, expected[name], rtol=0, atol=1e-10, err_msg=name)


@pytest.mark.slow
def test_distance_to_the_exact_solution_falls_as_one_over_alpha(run):
    distances = []
    for alpha in (10, 100, 1000):
        steps = {"alpha": alpha, "eta_x": 2, "eta_y": 0.08 / alpha, "eta_z": 0.08}
        result = run(ridge(rounds=1200, **steps), overrides={"eval_every": 1200})
        distances.append(np.linalg.norm(result.x["log_l2"].numpy() - FIXTURE["solution"]["x"]))
    assert distances == pytest.approx([0.14, 0.015, 0.0016], rel=0.1)


def test_trackers_have_the_mean_of_the_gradients(run):
    result = run(small(4, dtype="float64"), "local", overrides={"algorithm.inner_steps": 2})
    state = final_state(result.path, 60, [f"node-{i}" for i in range(4)])
    for tracker, gradient in (("u", "h"), ("v", "delta")):
        assert not torch.allclose(state[tracker], state[gradient])
        torch.testing.assert_close(
            state[tracker].mean(0), state[gradient].mean(0), rtol=0, atol=1e-12
        )
    assert result.metrics[-1]["exchanges"] == 120
    assert result.metrics[-1]["oracle_calls"] == 360


def test_warm_start_holds_x_still_and_then_lets_go(run):
    held, moved = (run(ridge(rounds=rounds, warm_start=10, **STEPS)) for rounds in (10, 11))
    assert not held.x["log_l2"].any()
    assert held.model["w"].all()
    assert moved.x["log_l2"].all()


def test_theorem_schedule_equals_its_formula_and_outlasts_an_extension(run):
    n, rounds = 5, 40
    constants = {"alpha": 2, "eta_x": 0.5, "eta_y": 0.05, "eta_z": 0.1}
    by_hand = {
        "alpha": 2 * (n * rounds) ** (1 / 7),
        "eta_x": 0.5 * n ** (2 / 7) / rounds ** (5 / 7),
        "eta_y": 0.05 * n ** (2 / 7) / rounds ** (5 / 7),
        "eta_z": 0.1 * n ** (3 / 7) / rounds ** (4 / 7),
    }
    first = run(ridge(rounds=rounds, schedule="theorem", **constants))
    longer = run(ridge(rounds=50, schedule="theorem", **constants), out=first.path, resume=True)
    torch.testing.assert_close(longer.x, run(ridge(rounds=50, **by_hand)).x, rtol=0, atol=1e-12)


def test_takes_no_second_derivative(run):
    plain, guarded = (run(awkward(kind=kind)) for kind in ("Mean", "FirstOrderOnly"))
    torch.testing.assert_close(guarded.model, plain.model)


def test_paper_synthetic_is_accurate_and_gains_from_tuning(run):
    config = ROOT / "configs" / "paper-synthetic.yaml"
    tuned, frozen = (run(config, overrides=o).metrics[-1] for o in ({}, {"algorithm.eta_x": 0}))
    assert tuned["test_accuracy"] >= 0.97
    assert tuned["val_loss"] < 0.7 * frozen["val_loss"]


@needs_mnist
@pytest.mark.slow
def test_paper_mnist_on_eight_processes(run):
    assert run(ROOT / "configs" / "paper-mnist.yaml", "local").metrics[-1]["test_accuracy"] >= 0.915


def test_independent_batches_part_y_from_z_only_where_batches_are_samples(run):
    def gap(**algorithm):
        result = run(
            ridge(rounds=100, **STEPS | {"eta_x": 0, "alpha": 1e4, "eta_y": 2.5e-6} | algorithm)
        )
        y, z = final_state(result.path, 100)["theta"].mean(0)
        return float((y - z).norm()), result.metrics[-1]["oracle_calls"]

    assert gap(independent_batches=True) == (pytest.approx(gap()[0]), 400)
    assert gap(independent_batches=True, batch_size=4)[0] > 100 * gap(batch_size=4)[0]


@pytest.mark.parametrize(("train", "val"), [(4, "full"), ("full", 3), (5, None)])
def test_each_split_has_its_own_batch_size(run, train, val):
    seen = {}

    class Watched(Ridge):
        def upper(self, x, y, batch):
            seen["val"] = len(batch[0]) if torch.is_grad_enabled() else seen.get("val")
            return super().upper(x, y, batch)

        def lower(self, x, y, batch):
            seen["train"] = len(batch[0]) if torch.is_grad_enabled() else seen.get("train")
            return super().lower(x, y, batch)

    settings = ridge(rounds=1, batch_size=train, val_batch_size=val, **STEPS)
    run(settings | {"problem": {"name": Watched}, "topology": {"nodes": 1}})
    rows = FIXTURE["agents"][0]  # `Ridge` gives each of them twice
    assert seen == {
        split: 2 * len(rows[split][1]) if size == "full" else size
        for split, size in (("train", train), ("val", val or train))
    }
