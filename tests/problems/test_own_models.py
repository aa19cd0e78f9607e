"""Modules, local variables, the hypergradient check and the examples."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from dsbo import Agent, InputError
from dsbo_node.config.data import SyntheticData
from dsbo_node.data.synthetic import load_synthetic
from dsbo_node.engine.data_release.non_private import NonPrivateReleasePolicy
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.planning.plan import Plan
from launcher.commands import check
from launcher.sim.dry_run import set_up_all_agents
from launcher.sim.exact_solver import ExactSolver
from tests.support.builders import (
    FAST,
    PROBLEMS,
    ROOT,
    STEPS,
    awkward,
    needs_mnist,
    network,
    ridge,
    small,
)
from tests.support.outputs import (
    final_state,
    predictions,
)
from tests.support.processes import cli
from tests.support.proxy import Proxy
from tests.support.tables import private_table
from tests.support.user_code.modules import Net
from tests.support.user_code.ridge import FIXTURE

EXAMPLES = ROOT / "docs" / "examples"


def test_a_module_loads_back_and_scores_what_the_run_reported(run):
    shutil.copy(PROBLEMS / "modules.py", "mine.py")
    result = run(network(), overrides={"problem.name": "mine.py:Decayed"})
    torch.manual_seed(0)
    start, trained = Net(), Net()
    trained.load_state_dict(result.model)
    for name in ("frozen.weight", "unused.weight"):
        torch.testing.assert_close(result.model[name], start.state_dict()[name])
    assert torch.equal(result.model["first.weight"], result.model["second.weight"])
    assert not torch.allclose(result.model["first.weight"], start.first.weight)
    data = load_synthetic(SyntheticData(**small()["data"]), [Agent(i, 3, "") for i in range(3)], 0)
    pooled = torch.cat([each.train[0] for each in data])
    torch.testing.assert_close(trained.norm.running_var, pooled.var(0), rtol=0.05, atol=0)
    features, labels = (torch.cat([each.test[i] for each in data]) for i in range(2))
    guessed = trained.eval()(features).argmax(1)
    assert (guessed == labels).float().mean().item() == pytest.approx(
        result.metrics[-1]["test_accuracy"]
    )
    np.savez("new.npz", x=features)
    Path("mine.py").unlink()
    found = [row["prediction"] for row in predictions(result.path, "new.npz")]
    assert found == [("-1", "+1")[guess] for guess in guessed]


@pytest.mark.slow
def test_dropout_is_the_same_for_y_and_z_and_in_the_simulators_loop(run, capsys):
    settings = network("NoUpper", dropout=0.5) | {"dtype": "float64"}
    simulated = run(settings)
    assert "agents run in a slower loop" in capsys.readouterr().err
    theta = final_state(simulated.path, 40)["theta"]
    torch.testing.assert_close(theta[:, 0], theta[:, 1], rtol=0, atol=1e-9)
    torch.testing.assert_close(run(settings, "local").model, simulated.model, rtol=0, atol=1e-8)
    undropped = run(settings, overrides={"problem.params.dropout": 0})
    assert not torch.allclose(undropped.model["head.weight"], simulated.model["head.weight"])


@pytest.mark.parametrize(
    ("problem", "algorithm", "local", "shared"),
    [
        (
            {"name": "data-cleaning", "params": {"tune_l2": True}},
            "dsgda-fast",
            "x.belief",
            "x.log_l2",
        ),
        (
            {"name": "hyper-representation", "params": {"head": "personal", "widths": [4]}},
            "dsgda-gt",
            "model.weight",
            "x.0.weight",
        ),
    ],
)
def test_no_local_variable_appears_in_any_frame(run, problem, algorithm, local, shared):
    with Proxy() as proxy:
        proxy.record = True
        topology = {"kind": "path", "nodes": {"a": {}, "b": proxy.node}}
        settings = small(problem=problem, topology=topology, dtype="float64", checkpoint_every=1)
        result = run(settings | {"algorithm": FAST | {"name": algorithm}}, "local")
    traffic = b"".join(proxy.streams)

    def sent(values):
        return [
            value.tobytes() in traffic
            for value in values.flatten().numpy()
            if value != round(value)
        ]

    own = load_file(result.path / "nodes/b/private/local.safetensors")[local]
    assert local not in load_file(result.path / "result.safetensors")
    assert not any(sent(own))
    # Round 40's message is made from the state after round 39.
    state, count = final_state(result.path, 39, "ab"), result.x[shared[2:]].numel()
    assert all(sent(state["x"][:, :count]))
    names = ("x", "v", "d") if local.startswith("x") else ("theta", "u", "h")
    hidden = [
        found for name in names for found in sent(state[name][..., count * (names[0] == "x") :])
    ]
    assert len(hidden) > 40
    assert not any(hidden)
    if local.startswith("model"):
        np.savez("new.npz", x=np.ones((2, 8)))
        assert len(predictions(result.path / "nodes/b", "new.npz")) == 2
        with pytest.raises(InputError, match="name a node's directory"):
            predictions(result.path, "new.npz")


def test_the_checks_implicit_hypergradient_is_the_fixtures():
    plan = Plan.read(ridge(**STEPS))
    with process_settings(plan.run):
        setup = set_up_all_agents(plan, NonPrivateReleasePolicy(), print)
        found = ExactSolver(setup).compute_hypergradient(setup.start.x, setup.start.y)
        errors = [
            (
                ExactSolver(setup).compute_penalty_estimate(setup.start.x, setup.start.y, alpha)
                - found
            ).norm()
            for alpha in (100, 1000)
        ]
    np.testing.assert_allclose(found, FIXTURE["hypergradient_at_zero"], atol=1e-9)
    assert errors[0] / errors[1] == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (ridge(**STEPS), "of implicit differentiation"),
        (
            small(problem={"name": "data-cleaning"}, algorithm=FAST | {"alpha": 1000}),
            "of implicit differentiation",
        ),
        (ridge(**STEPS | {"alpha": 0.2}), "raise algorithm.alpha"),
        (awkward(kind="FirstOrderOnly"), "not checked: torch has no second derivative"),
    ],
)
def test_check_judges_the_estimate(capsys, settings, said):
    check.check_run(Plan.read(settings))
    printed = capsys.readouterr()
    assert said in printed.out + printed.err
    assert ("off;" in printed.err) == said.startswith("raise")


def test_check_tells_a_wrong_closed_form_from_a_small_alpha(capsys):
    settings = ridge(**STEPS)
    wrong = settings["problem"]["name"].replace(":Ridge", ":WrongSlope")
    check.check_run(Plan.read(settings, {"problem.name": wrong}))
    assert "a larger α does not mend it; check any closed-form" in capsys.readouterr().err


@pytest.mark.slow
def test_the_sites_example():
    assert cli("run", EXAMPLES / "sites/run.yaml", "--out", "out").returncode == 0
    predicted = cli("predict", "out", EXAMPLES / "sites/new.csv").stdout.splitlines()
    assert (predicted[0], len(predicted)) == ("id,prediction,p_sound,p_worn", 6)


def pooled_auc_of_the_cleaning_example():
    """The AUC at the south plant of the loss of scikit-learn's fit to both plants' rows."""
    rows = []
    for plant in ("north", "south"):
        rows += csv.DictReader((EXAMPLES / f"cleaning/{plant}.csv").read_text().splitlines())
    numbers = np.array(
        [
            [float(row[name] or "nan") for name in ("age", "vibration", "temperature", "hours")]
            + [row["seal"] == seal for seal in ("lip", "packed", "mechanical")]
            for row in rows
        ]
    )
    features = np.nan_to_num(scale(numbers))
    signs = np.array([1 if row["state"] == "worn" else -1 for row in rows])
    margins = signs * LogisticRegression().fit(features, signs).decision_function(features)
    ranked = np.array([row["pump"].startswith("P1") and row["checked"] == "no" for row in rows])
    flipped = np.array([row["pump"].endswith("3") for row in rows])
    return roc_auc_score(flipped[ranked], -margins[ranked])


@pytest.mark.slow
def test_the_cleaning_example_ranks_the_flipped_rows_first(run, capsys):
    result = run(EXAMPLES / "cleaning/run.yaml")
    assert not capsys.readouterr().err
    rows = private_table(result, "south")
    assert len(rows) == 120
    # The classes overlap, so that even a fit to the true labels has only 10 or 11 of the 15
    # flipped rows among its first 15. The whole order is judged instead.
    flipped = [row["id"].endswith("3") for row in rows]
    assert all(flipped[:8])
    assert roc_auc_score(flipped, -np.arange(120)) >= pooled_auc_of_the_cleaning_example() > 0.9
    lines = (EXAMPLES / "cleaning/south.csv").read_text().splitlines()
    assert all(lines[int(row["row"]) - 1].startswith(row["id"]) for row in rows)
    run(EXAMPLES / "cleaning/run.yaml", overrides={"data.trusted": None, "data.ignore": "checked"})
    assert "no trusted rows" in capsys.readouterr().err


def test_data_cleaning_ranks_the_examples_flipped_rows_first(run, capsys):
    changes = {"problem.name": "data-cleaning", "algorithm": {"name": "dsgda-fast", "rounds": 300}}
    rows = private_table(run(EXAMPLES / "cleaning/run.yaml", overrides=changes), "south")
    assert not capsys.readouterr().err
    assert sum(row["id"].endswith("3") for row in rows[:15]) >= 10


@needs_mnist
@pytest.mark.slow
def test_the_cnn_example(run):
    assert run(EXAMPLES / "cnn/run.yaml", "local").metrics[-1]["test_accuracy"] > 0.92


@needs_mnist
@pytest.mark.slow
def test_mnist_cleaning(run):
    last = run(ROOT / "configs/mnist-cleaning.yaml").metrics[-1]
    assert (last["test_accuracy"] >= 0.9, last["suspect_auc"] >= 0.94) == (True, True)


def test_named_classes_make_a_classification_of_float_labels(run):
    assert "val_auc" in run(awkward(kind="Deep", mistake="float labels")).metrics[-1]


def test_a_simulated_sites_personal_head_predicts(run):
    problem = {"name": "hyper-representation", "params": {"head": "personal", "widths": [4]}}
    result = run(small(problem=problem, algorithm=FAST))
    np.savez("new.npz", x=np.ones((1, 8)))
    first, second = (predictions(result.path / f"nodes/node-{i}", "new.npz") for i in range(2))
    assert first != second
