"""Mistakes in a call from Python get an error that names the argument."""

from pathlib import Path

import pytest

import dsbo
from dsbo import InputError, RunError
from tests.support.builders import small


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("source", 3),
        ("source", None),
        ("backend", ["sim"]),
        ("overrides", ["algorithm.rounds=3"]),
        ("overrides", {3: 4}),
        ("out", 3),
        ("resume", "no"),
        ("callback", 3),
    ],
)
def test_run_refuses_an_argument_of_the_wrong_type_before_it_writes(name, value):
    with pytest.raises(InputError, match=f"^{name}: expected"):
        dsbo.run(**{"source": small(), "backend": "sim", name: value})
    assert not any(Path().iterdir())


@pytest.mark.parametrize(("name", "value"), [("source", 3), ("out", 3), ("shard", (1, 2))])
def test_compare_refuses_an_argument_of_the_wrong_type(name, value):
    with pytest.raises(InputError, match=f"^{name}: expected"):
        dsbo.compare(**{"source": {"run": small(), "methods": {"dsgda-gt": {}}}, name: value})


def test_a_result_must_be_of_a_run(run):
    run(small(), out="runs/first")
    for path, fix in [("runs/frist", "did you mean 'first'"), ("runs", "name the folder")]:
        with pytest.raises(InputError, match=f"{path} holds no run; {fix}"):
            dsbo.Result(path)
    with pytest.raises(InputError, match="path: expected a path, got NoneType"):
        dsbo.Result(None)
    with pytest.raises(InputError, match="trust_code: expected True or False"):
        dsbo.Result("runs/first", trust_code="no")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"stop": {"metric": "val_los", "patience": 2}}, "stop.metric: .*mean 'val_loss'"),
        ({"stop": {"metric": "val_margin", "patience": 2}}, "stop.better: missing"),
        ({"topology.views": [{"from": 2, "cut": [["node-0", "node-0"]]}]}, "is no edge"),
    ],
)
def test_a_mistaken_setting_is_named(run, overrides, message):
    with pytest.raises(InputError, match=message):
        run(small(), overrides=overrides)


@pytest.mark.parametrize("name", ["dsgda-local", "dsgda-fast", "dsgda-gt"])
def test_a_huge_step_is_blamed_rather_than_the_data(run, name):
    with pytest.raises(RunError, match=r"is not finite .*; lower algorithm.eta_"):
        run(small(algorithm={"name": name, "eta_z": 1e29, "rounds": 5}, eval_every=1))
