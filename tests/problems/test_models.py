"""`model` of the built-in problems."""

import shutil
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import yaml

import dsbo
from dsbo_node.planning.plan import Plan
from launcher.provisioning.node_files import relocate_code
from tests.support.outputs import predictions
from tests.support.tables import rows_of, two_sites

NETWORK = """
from torch import nn

def build(features, outputs):
    hidden = nn.Linear(features, 16), nn.BatchNorm1d(16), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(16, outputs))

def too_wide(features, outputs):
    return nn.Linear(features, outputs + 2)

def nothing(features, outputs):
    pass
"""


def ring(count, seed):
    """No line separates the classes."""
    x = np.random.default_rng(seed).normal(size=(count, 4))
    return x, (np.hypot(x[:, 0], x[:, 1]) > 1.2).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "params", "layers"),
    [
        ("l2-tuning", {"model": "mlp", "widths": [16, 16]}, 3),
        ("source-weighting", {"model": "cnn"}, 3),
    ],
)
def test_a_network_learns_what_a_line_cannot(run, problem, params, layers):
    settings = two_sites(*ring(800, 0), problem, 8, test=ring(500, 1))
    result = run(settings, overrides={"problem.params": params})
    assert result.summary["metrics"]["test_accuracy"] > 0.85
    assert result.x["log_l2"].shape == (layers,) and result.x["log_l2"].std() > 0


@pytest.mark.slow
def test_the_users_function_travels_with_the_run(run):
    settings = two_sites(*ring(800, 0), "label-correction", 15, test=ring(500, 1))
    Path("project").mkdir()
    for name in ("north.csv", "south.csv", "test.csv"):
        shutil.copy(name, "project")
    settings["problem"]["params"] = {"model": "net.py:build"}
    Path("project/net.py").write_text(NETWORK)
    Path("project/run.yaml").write_text(yaml.safe_dump(settings))
    result = run("project/run.yaml")
    accuracy = result.summary["metrics"]["test_accuracy"]
    assert accuracy > 0.85

    plan = Plan.read("project/run.yaml")
    moved = plan.to_json()["run"]
    assert relocate_code(plan, moved, PurePosixPath("/there")) == {"net.py": NETWORK.encode()}
    assert moved["problem"]["params"]["model"] == "/there/net.py:build"

    Path("project/net.py").write_text(NETWORK.replace("ReLU", "Tanh"))
    with pytest.raises(dsbo.InputError, match="problem source"):
        run("project/run.yaml", out=result.path, resume=True)
    guessed = [int(row["prediction"]) for row in predictions(result.path, "test.csv")]
    assert np.mean(guessed == ring(500, 1)[1]) == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": "mpl"}, "model: unknown model 'mpl'; did you mean 'mlp'"),
        ({"model": "net.py"}, "not of the form file.py:function"),
        ({"model": "gone.py:build"}, "model: no file .*gone.py"),
        ({"model": "net.py:built"}, "has no function 'built'; did you mean 'build'"),
        ({"model": "net.py:nothing"}, "it returned a NoneType"),
        ({"model": "net.py:too_wide"}, r"gives shape \[2, 3\] for 2 rows.*here 1"),
        ({"model": "cnn"}, "5 features are no square image"),
        ({"widths": [8]}, "only mlp and cnn have them"),
    ],
)
def test_a_bad_model_is_named(run, params, message):
    Path("net.py").write_text(NETWORK)
    with pytest.raises(dsbo.InputError, match=message):
        run(
            two_sites(*rows_of(40, features=5), "label-correction"),
            overrides={"problem.params": params},
        )
