"""`device: cuda` gives the CPU's results, and recovers exactly. These tests need a real GPU."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.algorithms.test_every_method import METHODS, settings_of
from tests.support.builders import LOPSIDED, NORTH, ROOT, SOUTH, network, sites, small, write
from tests.support.curved_tables import curved_sites
from tests.support.event_tables import event_sites
from tests.support.known_effects import draw_rows, make_run
from tests.support.outputs import card, log_of, result_bytes, wait_for_round

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")

EXAMPLES = ROOT / "docs" / "examples"
ON_GPU = {"device": "cuda"}
LOCAL = {"name": "dsgda-local", "rounds": 12, "batch_size": 16}
PROBLEMS = [
    {"name": "l2-tuning", "params": {"model": "mlp", "widths": [8]}},
    {"name": "data-cleaning"},
    {"name": "label-correction"},
    {"name": "source-weighting"},
    {"name": "hyper-representation", "params": {"widths": [8]}},
]


def assert_equals_the_cpu(run, settings):
    on_cpu, on_gpu = (
        run(settings | {"dtype": "float64", "device": device}) for device in ("cpu", "cuda")
    )
    assert any(values.any() for values in on_cpu.model.values())
    torch.testing.assert_close(
        (on_gpu.x, on_gpu.model), (on_cpu.x, on_cpu.model), rtol=1e-6, atol=1e-8
    )
    assert on_gpu.metrics[-1]["train_loss"] == pytest.approx(on_cpu.metrics[-1]["train_loss"])


@pytest.mark.parametrize("name", METHODS)
def test_each_method_equals_the_cpu(run, name):
    assert_equals_the_cpu(run, small(algorithm=settings_of(name)))


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem["name"])
def test_each_problem_equals_the_cpu(run, problem):
    assert_equals_the_cpu(run, small(problem=problem, algorithm=LOCAL))


@pytest.mark.parametrize(
    "changes",
    [{"topology": LOPSIDED}, {"compression": "8-bit"}, {"weighting": "rows"}],
    ids=["directed", "compressed", "weighted"],
)
def test_each_way_of_mixing_equals_the_cpu(run, changes):
    assert_equals_the_cpu(run, small(rounds=20, **changes))


@pytest.mark.parametrize("backend", ["sim", "local"])
def test_a_masked_mean_equals_the_cpu(run, backend):
    settings = small(algorithm=LOCAL, secure_aggregation=True)
    assert_equals_the_cpu(lambda each: run(each, backend), settings)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_table_equals_the_cpu(run, sparse):
    assert_equals_the_cpu(run, sites([NORTH, SOUTH], sparse=sparse))


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("model", ["linear", "additive"])
def test_curves_and_site_effects_equal_the_cpu(run, model, classes):
    assert_equals_the_cpu(run, curved_sites(classes=classes, model=model))


@pytest.mark.parametrize("task", ["classification", "survival"])
@pytest.mark.parametrize("model", ["linear", "additive"])
def test_intervals_equal_the_cpu(run, model, task):
    random = np.random.default_rng(0)
    tables = [draw_rows(random, 800, task, visits=2) for _ in range(2)]
    settings = make_run(tables, task, {"model": model}, rounds=8) | {"dtype": "float64"}
    found = []
    for device in ("cpu", "cuda"):
        result = run(settings | {"device": device})
        table = result.coefficients() if model == "linear" else result.curves()
        limits = table.select(["low", "high"]).to_pandas().dropna().to_numpy()
        found.append([*limits.ravel(), result.summary["metrics"].get("holdout_auc_se", 0)])
    assert len(found[0]) > 10
    np.testing.assert_allclose(found[1], found[0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("task", ["counts", "survival"])
@pytest.mark.parametrize(
    "params",
    [{}, {"model": "additive", "site_effects": True}, {"model": "mlp", "widths": [8]}],
    ids=["linear", "additive", "mlp"],
)
def test_counts_and_survival_equal_the_cpu(run, task, params):
    settings = event_sites(task, rounds=10, **params)
    assert_equals_the_cpu(run, settings | {"algorithm": LOCAL | {"local_steps": 4}})


@pytest.mark.parametrize("changes", [{}, {"problem.name": "label-correction"}])
def test_a_blended_network_learns_as_on_the_cpu(run, changes):
    on_cpu, on_gpu = (
        run(curved_sites(rounds=20) | {"device": device}, overrides=changes).summary["metrics"]
        for device in ("cpu", "cuda")
    )
    assert on_gpu["holdout_auc"] == pytest.approx(on_cpu["holdout_auc"], abs=0.02)


def test_a_private_run_learns_within_its_budget(run):
    settings = small(algorithm=LOCAL | {"batch_size": 200}, privacy={"epsilon": 8}) | ON_GPU
    result = run(settings, overrides={"data.rows": 2000})
    assert result.summary["privacy"]["epsilon"] <= 8
    assert result.metrics[-1]["test_accuracy"] > 0.7


def test_a_cnn_learns_and_repeats_its_bytes(run):
    subprocess.run([sys.executable, EXAMPLES / "images" / "draw.py"], check=True)
    file = shutil.copy(EXAMPLES / "images" / "run.yaml", ".")
    first, second = (run(file, overrides=ON_GPU) for _ in range(2))
    assert result_bytes(first.path) == result_bytes(second.path)
    for device in ("cpu", "cuda"):
        predicted = first.predict(["south/line/0.png"], device=device)
        assert predicted["prediction"].to_pylist() == ["line"]


def test_a_killed_node_leaves_the_result_unchanged(run, spawn, tmp_path):
    """The network has dropout and BatchNorm, so the GPU's generator must be restored too."""
    settings = network(dropout=0.2) | ON_GPU | {"checkpoint_every": 20}
    settings["algorithm"] = settings["algorithm"] | {"rounds": 200}
    launcher = spawn("run", write(tmp_path, settings), "--out", "killed")
    wait_for_round("killed", 60)
    os.kill(card("killed", "node-1")["pid"], signal.SIGKILL)
    assert launcher.wait() == 0, launcher.stderr.read()
    assert log_of("killed", "node-0").count("event=started") > 1
    assert result_bytes("killed") == result_bytes(run(settings, "local").path)
