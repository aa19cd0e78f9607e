"""Without a GPU, a pretend one finds tensors on the wrong device, and waits within a local step."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dsbo_node.algorithms.dsgda_local import DsgdaLocal
from dsbo_node.algorithms.parts import low_rank
from dsbo_node.common.errors import InputError
from dsbo_node.engine.evaluation import ranking
from dsbo_node.privacy.gradients import oracle
from tests.algorithms.test_every_method import METHODS, settings_of
from tests.problems.test_pretrained_embeddings import MINILM, reviews
from tests.support.builders import LOPSIDED, NORTH, ROOT, SOUTH, network, sites, small
from tests.support.curved_tables import curved_sites
from tests.support.event_tables import event_sites
from tests.support.pretend_gpu import PretendGpu
from tests.test_cuda import PROBLEMS

pytestmark = pytest.mark.slow

USER_CODE = ROOT / "tests" / "support" / "user_code"
LOCAL = {"name": "dsgda-local", "rounds": 3, "local_steps": 3, "batch_size": 16}
SHORT = {"device": "cuda", "algorithm.rounds": 3}


@pytest.fixture
def find_faults(run, monkeypatch):
    """Return a function that makes a short run on the pretend GPU, and lists its faults.

    It also predicts there for any `rows`, and compares that with the CPU's answer.
    """
    gpu, take_local_steps = PretendGpu(), DsgdaLocal._take_local_steps
    gpu.install(monkeypatch)

    def find_faults(settings, may_wait=False, rows=None):
        def take_steps(*arguments):
            with gpu.setting_waits(allowed=may_wait):
                return take_local_steps(*arguments)

        monkeypatch.setattr(DsgdaLocal, "_take_local_steps", take_steps)
        result = run(settings, overrides=SHORT)
        assert result.summary["status"] == "finished"
        assert gpu.calls > 100
        if rows is not None:
            expected, calls = result.predict(rows), gpu.calls
            assert result.predict(rows, device="cuda") == expected
            assert gpu.calls > calls
        return sorted(gpu.faults)

    return find_faults


def find_first_file(settings):
    files = next(iter(settings["topology"]["nodes"].values()))["data"]
    return files["train"] if isinstance(files, dict) else files


def test_a_missing_cpu_is_caught(find_faults, monkeypatch):
    source = Path(ranking.__file__).read_text()
    planted = {}
    exec(source.replace(".reshape(shape).cpu()", ".reshape(shape)"), planted)
    monkeypatch.setattr(ranking.ScoreHistogramBuilder, "add", planted["ScoreHistogramBuilder"].add)
    faults = find_faults(small(algorithm=LOCAL))
    assert any("ranking.py" in each and "NumPy gets a CUDA tensor" in each for each in faults)


def test_a_missing_to_is_caught(find_faults, monkeypatch):
    make = low_rank.make_test_matrix
    monkeypatch.setattr(low_rank, "make_test_matrix", lambda *a: make(*a[:2], torch.zeros(0)))
    faults = find_faults(small(algorithm=LOCAL))
    assert any("whitening.py" in each and "mixes devices" in each for each in faults)


def test_a_wait_within_a_local_step_is_caught(find_faults, monkeypatch):
    monkeypatch.setattr(
        "dsbo_node.algorithms.dsgda_local.update_running_average",
        lambda average, values, done: float(average.lerp_(values, 0.5).sum()),
    )
    (fault,) = find_faults(small(algorithm=LOCAL))
    assert "the host waits in __float__" in fault


@pytest.mark.parametrize("name", METHODS)
def test_each_method(find_faults, name):
    assert find_faults(small(algorithm=settings_of(name))) == []


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem["name"])
def test_each_problem(find_faults, problem):
    settings = small(problem=problem, algorithm=LOCAL)
    assert find_faults(settings, rows=torch.ones(3, settings["data"]["features"])) == []


@pytest.mark.parametrize(
    "changes",
    [
        {"topology": LOPSIDED, "algorithm": settings_of("dsgda-gt")},
        {"compression": "8-bit"},
        {"compression": "top-k"},
        {"weighting": "rows"},
        {"secure_aggregation": True},
        {"topology": {"kind": "complete", "nodes": {"a": {}, "b": {}, "c": {"away": {"from": 2}}}}},
    ],
    ids=["directed", "rounded", "sparsified", "weighted", "masked", "absent"],
)
def test_each_way_of_mixing(find_faults, changes):
    assert find_faults(small(algorithm=LOCAL) | changes) == []


@pytest.mark.parametrize("model", ["linear", "additive", "auto"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_each_model_of_a_table(find_faults, model, classes):
    settings = curved_sites(classes=classes, model=model) | {"algorithm": LOCAL}
    assert find_faults(settings, rows=find_first_file(settings)) == []


@pytest.mark.parametrize("task", ["counts", "survival"])
@pytest.mark.parametrize("params", [{}, {"model": "additive"}, {"model": "mlp", "widths": [8]}])
def test_counts_and_survival(find_faults, task, params):
    settings = event_sites(task, **params) | {"algorithm": LOCAL}
    assert find_faults(settings, rows=find_first_file(settings)) == []


def test_a_cnn_on_image_files(find_faults):
    images = ROOT / "docs" / "examples" / "images"
    subprocess.run([sys.executable, images / "draw.py", "12"], check=True)
    assert find_faults(shutil.copy(images / "run.yaml", "."), rows=["south/line/0.png"]) == []


@pytest.mark.parametrize(
    ("data", "params"), [({}, {}), ({"pooling": "mean"}, {}), ({}, {"lora": 2})], ids=str
)
def test_a_pretrained_network(find_faults, data, params):
    settings = reviews(MINILM, **data) | {"algorithm": LOCAL}
    settings["problem"]["params"] |= params
    assert find_faults(settings, rows=["very good"]) == []


def test_a_users_network_with_dropout_and_batch_norm(find_faults):
    assert find_faults(network(dropout=0.2) | {"algorithm": LOCAL}) == []


def test_sparse_rows(find_faults):
    settings = sites([NORTH, SOUTH], sparse=True) | {"algorithm": LOCAL}
    assert find_faults(settings, rows=find_first_file(settings)) == []


@pytest.mark.parametrize(
    "problem",
    [{"name": "l2-tuning"}, PROBLEMS[0], PROBLEMS[2], {"name": f"{USER_CODE}/private.py:Logistic"}],
    ids=str,
)
def test_a_private_run_clips_on_the_gpu(find_faults, monkeypatch, problem):
    devices, add_clipped = set(), oracle.add_clipped

    def add_and_note(layers, *arguments):
        devices.add(layers[0].slopes.device.type)
        add_clipped(layers, *arguments)

    monkeypatch.setattr(oracle, "add_clipped", add_and_note)
    settings = small(problem=problem, algorithm=LOCAL, privacy={"epsilon": 8})
    assert find_faults(settings, may_wait=True) == []  # Its noise is added on the host.
    assert devices == {"cuda"}


@pytest.mark.parametrize("form", ["dict", "dataset"])
def test_augmenting_with_the_given_generator(find_faults, form):
    problem = {"name": f"{USER_CODE}/lazy.py:Jittered", "params": {"form": form}}
    assert find_faults(small(problem=problem, algorithm=LOCAL) | {"data": None}) == []


@pytest.mark.parametrize(("device", "message"), [("gpu", "expected cpu"), ("cuda:99", "sees no")])
def test_predicting_refuses_a_device_that_is_not_there(run, device, message):
    result = run(sites([NORTH, SOUTH]))
    with pytest.raises(InputError, match=f"^device: .*{message}"):
        result.predict("a.csv", device=device)
