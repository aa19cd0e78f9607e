"""Curves, pairs, the network and site effects work with the rest of the engine."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import dsbo
from dsbo import InputError
from dsbo_node.algorithms.parts.whitening import Whitening
from dsbo_node.data.basis import own_fit
from dsbo_node.data.tables.readers import limits
from dsbo_node.engine.hooks import best_model, network_blending
from dsbo_node.engine.start import local_setup
from dsbo_node.engine.state.tensor_files import read_result
from dsbo_node.planning.plan import Plan
from launcher.commands.check import check_run
from tests.support.builders import write
from tests.support.curved_tables import curved_sites, write_site
from tests.support.files import plain, table
from tests.support.outputs import card, log_of, result_bytes, schema_of, wait_for_round
from tests.support.proxy import Proxy


def local_variables(result, site):
    return read_result(result.path / "nodes" / site / "private" / "local.safetensors")[0]


def settle_network(monkeypatch, is_kept):
    """Decide in place of the held-out rows, which would need a long run to favour a network."""
    monkeypatch.setattr(network_blending, "_may_help", lambda *_: is_kept)
    monkeypatch.setattr(network_blending, "_choose_share", lambda *_: 0.4)


def interrupt_after(last_round):
    def interrupt(metrics):
        if metrics["round"] == last_round:
            os.kill(os.getpid(), signal.SIGINT)

    return interrupt


@pytest.mark.parametrize(
    "changes",
    [
        {"problem.name": "label-correction"},
        {"problem.name": "source-weighting"},
        {"weighting": {"a": 2}, "problem.params.class_weights": "balanced"},
        {"compression": "top-k", "algorithm.rounds": 20},
        {"topology.nodes.b.away": {"from": 4, "to": 5}, "absence": {"after": "5s"}},
        {"algorithm": {"name": "dsgda-fast", "rounds": 60}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_it_learns_what_no_linear_model_can(run, changes):
    """The best straight line has an AUC of about 0.6 here."""
    result = run(curved_sites("abc", rows=300), overrides=changes)
    assert result.summary["metrics"]["holdout_auc"] > 0.8
    assert schema_of(result)["basis"]["has_network"] == ("algorithm" not in changes)


def test_a_run_without_held_out_rows_has_no_network_and_may_be_short(run):
    settings = curved_sites(classes=3, rounds=3)
    result = run(settings, overrides={"data.holdout_fraction": 0, "eval_every": 1})
    assert not schema_of(result)["basis"]["has_network"]
    assert result.model["weight"].shape[0] == 3
    assert result.metrics[-1]["train_loss"] < result.metrics[0]["train_loss"]


def test_a_slow_device_leaves_out_the_networks_steps_too(run, monkeypatch):
    settle_network(monkeypatch, is_kept=True)
    settings = curved_sites("abc", rows=300, rounds=2) | {"eval_every": 1}
    settings["topology"]["devices"] = {"step": "10ms"}

    def time_second_round(**overrides):
        result = run(settings, overrides=overrides)
        assert result.metrics[1]["network_share"] > 0
        return result.metrics[2]["simulated_seconds"] - result.metrics[1]["simulated_seconds"]

    slowed = time_second_round(**{"topology.nodes.b.device": {"step": "40ms"}})
    assert slowed == pytest.approx(time_second_round())


def test_label_correction_leaves_a_sites_smallness_as_it_is(run):
    settings = curved_sites(rounds=3, model="linear")
    write_site("b", 125, seed=1)
    result = run(settings, overrides={"problem.name": "label-correction"})
    assert float(local_variables(result, "b")["x.site_smallness"]) == pytest.approx(2.5, abs=0.05)


def test_a_target_ends_the_run(run):
    stop = {"metric": "holdout_auc", "target": 0.75}
    result = run(curved_sites(rounds=30) | {"stop": stop})
    assert result.summary["rounds"] < 30 and result.summary["metrics"]["holdout_auc"] >= 0.75


DEGENERATE = {
    "constant": [7] * 200,
    "empty": [""] * 200,
    "one_level": ["same"] * 200,
    "nearly_empty": [1.5, 2.5] + [""] * 198,
    "day": [f"2031-{1 + row % 12:02}-{1 + row % 27:02}" for row in range(200)],
    "gaps": [row % 9 if row % 4 else "" for row in range(200)],
}


@pytest.mark.parametrize("others", [{}, DEGENERATE], ids=["one column", "degenerate columns"])
def test_a_curve_is_found_among_any_columns(run, others):
    sizes = np.random.default_rng(0).normal(size=(2, 200)).round(3)
    tables = [table(size=size, y=np.cos(2 * size).round(3), **others) for size in sizes]
    settings = plain(tables, task="regression") | {
        "problem": {"name": "l2-tuning", "params": {"model": "auto", "site_effects": True}},
        "algorithm": {"name": "dsgda-local", "rounds": 10},
    }
    assert run(settings).summary["metrics"]["holdout_r2"] > 0.7


def test_single_values_that_matter_are_learnt_and_shown_in_the_curve(run):
    random = np.random.default_rng(0)
    effects = random.normal(size=70)
    amounts = random.integers(70, size=(2, 2000))
    tables = [
        table(amount=10 * own, y=(effects[own] + random.normal(size=2000) / 2).round(3))
        for own in amounts
    ]
    settings = plain(tables, task="regression") | {
        "problem": {"name": "l2-tuning", "params": {"model": "additive"}},
        "algorithm": {"name": "dsgda-local", "rounds": 10},
    }
    curves = run(settings).curves().to_pandas().dropna(subset="value")
    shown = np.interp(10 * np.arange(70), curves["value"], curves["effect"])
    assert np.corrcoef(shown, effects)[0, 1] > 0.97


@pytest.mark.parametrize("is_grouped", [False, True])
def test_the_rows_of_one_person_are_not_taken_for_fine_detail(run, is_grouped):
    random = np.random.default_rng(0)
    people = np.repeat(range(500), 5)
    height, own_effect = random.normal(size=(2, 500)).round(3)
    y = (height + own_effect)[people] + random.normal(size=2500)
    rows = table(person=[f"p{each}" for each in people], height=height[people], y=y.round(3))
    role = {"group": "person"} if is_grouped else {"ignore": ["person"]}
    settings = plain([rows], task="regression", **role) | {
        "problem": {"name": "l2-tuning", "params": {"model": "additive"}},
        "algorithm": {"name": "dsgda-local", "rounds": 1},
    }
    (column,) = schema_of(run(settings))["basis"]["columns"]
    assert (column["detail"] == 0) == is_grouped


def test_batches_are_larger_than_a_linear_models_unless_they_are_given_or_private():
    def find_batch_size(**overrides):
        return Plan.read(write(Path(), curved_sites(rows=60)), overrides).run.algorithm.batch_size

    assert find_batch_size() == 256
    assert find_batch_size(**{"problem.params": {}}) == 128
    assert find_batch_size(**{"algorithm.batch_size": 64}) == 64
    assert find_batch_size(**{"privacy.epsilon": 2, "data.levels": {"y": [0, 1]}}) == 128


def test_the_networks_drift_corrections_cancel_over_the_sites(run):
    result = run(curved_sites("abc", rows=300, rounds=2) | {"checkpoint_every": 1})
    (checkpoint,) = result.path.rglob("checkpoint-2.safetensors")
    corrections = load_file(checkpoint)["state.network.drift_correction"]
    assert corrections.sum(0).abs().max() < 1e-3 * corrections.abs().max()


def test_rows_stay_dense_where_a_linear_model_would_have_sparse_ones(run, monkeypatch):
    lines = (
        f"{row % 2} {1 + row % 2}:1 {3 + row * 7 % 600}:2 700:{row % 5 + 1}\n" for row in range(99)
    )
    settings = plain(["".join(lines)], ".svm", rounds=2)
    assert schema_of(run(settings))["schema"]["sparse"]
    curves = {"problem.params": {"model": "additive"}}
    assert "sparse" not in schema_of(run(settings, overrides=curves))["schema"]
    monkeypatch.setattr(limits, "MAX_VALUES", 10_000)
    with pytest.raises(InputError, match=r"need dense rows.*use `model: linear`"):
        run(settings, overrides=curves)


def test_expanding_rows_on_demand_changes_no_byte(run, monkeypatch):
    stored = run(curved_sites())
    monkeypatch.setattr(local_setup, "MOST_BYTES_OF_STORED_FUNCTIONS", 0)
    assert result_bytes(run(curved_sites()).path) == result_bytes(stored.path)


@pytest.mark.parametrize("is_kept", [True, False], ids=["network kept", "network dropped"])
def test_stops_before_and_within_the_last_fit_change_no_byte(run, monkeypatch, is_kept):
    settle_network(monkeypatch, is_kept)
    settings = curved_sites() | {"eval_every": 1}
    whole = run(settings)
    assert schema_of(whole)["basis"]["has_network"]
    assert (whole.summary["network_share"] > 0) == is_kept
    for done in (2, 5, 7):
        with pytest.raises(KeyboardInterrupt):
            run(settings, out="broken", resume=done > 2, callback=interrupt_after(done))
    assert result_bytes(run(settings, out="broken", resume=True).path) == result_bytes(whole.path)


def test_a_finished_run_goes_on_with_more_rounds_and_a_new_site(run):
    first = run(curved_sites())
    basis = schema_of(first)["basis"]
    longer = run(curved_sites("abc", rounds=20), out=first.path, resume=True)
    assert (schema_of(longer)["basis"], longer.summary["members"]) == (basis, list("abc"))
    intercepts = [local_variables(longer, site)["model.site_weight"][0, 0] for site in "abc"]
    assert intercepts[0] < intercepts[2]


def test_a_new_run_takes_over_the_basis_the_share_and_each_sites_effects(run, monkeypatch):
    settle_network(monkeypatch, is_kept=True)
    first = run(curved_sites())
    settings = curved_sites("abc", rounds=1) | {"init_from": str(first.path)}
    write_site("c", 100, seed=2)
    frozen = {"algorithm.eta_z": 1e-12, "algorithm.eta_x": 0}
    second = run(settings, overrides=frozen)
    assert schema_of(second)["basis"] == schema_of(first)["basis"]
    assert second.metrics[0]["network_share"] == pytest.approx(0.4)
    before, old, new = local_variables(first, "a"), *(local_variables(second, s) for s in "ac")
    torch.testing.assert_close(old["model.site_weight"], before["model.site_weight"])
    assert new["model.site_weight"].abs().max() < 1e-6
    assert before["x.site_smallness"] == 1
    assert float(old["x.site_smallness"]) == pytest.approx(1100 / 3 / 500, abs=0.02)

    curves_only = run(settings, overrides={"problem.params.model": "additive"})
    assert not schema_of(curves_only)["basis"]["has_network"]
    for params in ({}, {"site_effects": True}):
        with pytest.raises(InputError, match="init_from: the earlier run had curves; use"):
            run(settings, overrides={"problem.params": params})


def test_the_guard_gives_no_model_from_before_the_last_fit_unless_that_is_grossly_worse(
    run, monkeypatch
):
    """Here each model counts as clearly worse than all before it, and by a hundredth."""
    keeper = best_model.BestModelKeeper
    monkeypatch.setattr(
        keeper, "_measure_gap", lambda self, *_: self._best.metrics["holdout_loss"] / 100
    )
    monkeypatch.setattr(
        keeper,
        "_has_holdout_loss_risen",
        lambda self, _, errors: errors < 2 and bool(self._best.metrics),
    )
    settings = curved_sites(model="additive") | {"eval_every": 2}
    assert run(settings).summary["best_round"] == 8
    monkeypatch.setattr(best_model, "MIN_LAST_FIT_RISE", 0.001)
    assert run(settings).summary["best_round"] == 2


@pytest.mark.slow
def test_check_and_compare_take_these_models(capsys):
    file = write(Path(), curved_sites(rounds=5))
    check_run(Plan.read(file))
    assert "is valid" in capsys.readouterr().out
    methods = {"dsgda-local": None, "dsgda-gt": None}
    design = {"run": str(file), "methods": methods, "seeds": [0], "figures": []}
    rows = dsbo.compare(design, quiet=True).rows
    assert [row["status"] for row in rows] == ["finished"] * 2


@pytest.mark.slow
def test_real_nodes_equal_the_simulator_and_keep_their_effects_to_themselves(run):
    settings = curved_sites() | {"dtype": "float64"}
    simulated = run(settings)
    with Proxy() as proxy:
        proxy.record = True
        settings["topology"]["nodes"]["b"] |= proxy.node
        real = run(settings, "local")
    assert real.summary["network_share"] == simulated.summary["network_share"]
    assert real.model["network.head.weight"].any()
    torch.testing.assert_close(real.model, simulated.model, rtol=0, atol=1e-6)

    shared = [p for p in real.path.rglob("*") if p.is_file() and "private" not in p.parts]
    seen = [*map(bytes, proxy.streams), *(path.read_bytes() for path in shared)]
    assert any(real.model["weight"][0, :2].numpy().tobytes() in each for each in seen)
    for site in "ab":
        own = local_variables(real, site)["model.site_weight"]
        torch.testing.assert_close(own, local_variables(simulated, site)["model.site_weight"])
        state = load_file(real.path / "nodes" / site / "private" / "checkpoint-10.safetensors")
        last_step = state["state.theta"][0, :, -own.numel() :]
        for value in (*own[0, :3], *last_step[:, :3].flatten()):
            assert not any(value.numpy().tobytes() in each for each in seen)


@pytest.mark.slow
def test_a_killed_node_changes_no_byte(run, spawn, tmp_path):
    settings = curved_sites(rounds=20) | {"checkpoint_every": 10, "eval_every": 1}
    paced = {"topology": settings["topology"] | {"devices": {"step": "20ms"}}}
    launcher = spawn("run", write(tmp_path, settings | paced), "--out", "out")
    wait_for_round("out", 13)
    os.kill(card("out", "b")["pid"], signal.SIGKILL)
    assert launcher.wait() == 0
    assert log_of("out", "a").count("event=started") == 2
    assert result_bytes("out") == result_bytes(run(settings | paced, "local").path)


def test_a_tiny_site_fits_no_curves_whose_residuals_it_would_tell_about(run, monkeypatch):
    fitted_rows, fit = [], own_fit.fit_own_curves

    def record(curves, classes, features, targets, **options):
        fitted_rows.append(len(features))
        return fit(curves, classes, features, targets, **options)

    monkeypatch.setattr(own_fit, "fit_own_curves", record)
    settings = curved_sites("ab", rows=300, rounds=1)
    write_site("b", rows=75, seed=1)
    run(settings)
    assert len(fitted_rows) == 1 and fitted_rows[0] > 75


def test_a_tiny_site_sends_no_sketch_of_its_functions(run, monkeypatch):
    sketches, measure = [], Whitening.measure

    def record(whitening):
        sketches.append(measure(whitening)[0])
        return measure(whitening)

    monkeypatch.setattr(Whitening, "measure", record)
    settings = curved_sites("ab", rows=300, rounds=2)
    write_site("b", rows=40, seed=1)
    run(settings)
    assert [bool(sketch.any()) for sketch in sketches[0]] == [True, False]

    write_site("a", rows=40, seed=0)
    metrics = run(settings, overrides={"algorithm.rounds": 20}).metrics
    assert not sketches[-1].any() and metrics[-1]["train_loss"] < metrics[0]["train_loss"]
