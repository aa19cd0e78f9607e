"""Datasets, dict batches, augmentation and folders of images."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dsbo import InputError
from dsbo_node.data.counter_rng import RandomStreamId
from dsbo_node.data.image_files import read_pixels
from dsbo_node.data.stacked_split import StackedSplit
from tests.support.builders import PROBLEMS, ROOT
from tests.support.outputs import result_bytes
from tests.support.user_code import lazy

EXAMPLE = ROOT / "docs" / "examples" / "images"


def settings(kind=lazy.Rows, rounds=12, nodes=3, **params):
    return {
        "topology": {"kind": "ring", "nodes": nodes},
        "problem": {"name": kind, "params": params},
        "algorithm": {
            "name": "dsgda-gt",
            "rounds": rounds,
            "batch_size": 8,
            "eta_x": 0.1,
            "eta_z": 0.1,
        },
        "eval_every": 6,
        "dtype": "float64",
    }


@pytest.mark.parametrize("form", ["dict", "dataset"])
def test_dicts_and_datasets_give_the_result_of_tuples(run, form):
    ours, usual = run(settings(form=form)), run(settings())
    torch.testing.assert_close(ours.model, usual.model, rtol=0, atol=1e-12)
    for name in ("train_loss", "val_loss", "test_accuracy"):
        assert ours.metrics[-1][name] == pytest.approx(usual.metrics[-1][name])
    ids = ours.suspects("node-2")["id"].to_pylist()
    assert ids == usual.suspects("node-2")["id"].to_pylist()
    assert sorted(ids) == sorted(f"node-2/{row}" for row in range(60))
    assert ours.predict(torch.eye(4))["p_1"].to_pylist() == pytest.approx(
        usual.predict(torch.eye(4))["p_1"].to_pylist()
    )


def test_an_evaluation_loads_no_more_rows_than_its_budget(run):
    def loads(rows):
        lazy.Counted.loads = 0
        result = run(settings(form="dataset", rows=rows) | {"eval_rows": 10})
        assert result.metrics[-1]["test_rows"] == 3 * 10
        # Each row is read once for its checksum at the start, and once for its rank at the end.
        return lazy.Counted.loads - 2 * 3 * rows

    assert loads(100) == loads(1000)
    assert run(settings() | {"eval_rows": 10}).metrics[-1]["test_rows"] == 3 * 10


def test_y_and_z_get_the_same_view_of_an_augmented_batch(run):
    lazy.Augmented.views.clear()
    result = run(
        settings(lazy.Augmented, nodes=1, form="dict")
        | {"algorithm": settings()["algorithm"] | {"batch_size": "full"}}
    )
    views = lazy.Augmented.views
    assert views[0::2] == views[1::2]
    assert len(set(views)) == len(views) // 2 >= 12
    assert result.metrics[0]["train_loss"] == run(settings(nodes=1)).metrics[0]["train_loss"]


@pytest.mark.slow
def test_random_rows_and_views_are_the_same_after_resuming(run):
    def random_rows(rounds):
        return settings(f"{PROBLEMS / 'lazy.py'}:Augmented", rounds, form="dataset", noisy=True)

    whole, half = run(random_rows(12), "local"), run(random_rows(6), "local")
    run(random_rows(12), "local", out=half.path, resume=True)
    assert result_bytes(half.path) == result_bytes(whole.path)


class Edited(lazy.Rows):
    """Its Datasets have one label reversed, if a file names the split and the row."""

    def load(self, agent):
        data = super().load(agent)
        if agent.index == 2 and Path("edit").exists():
            split, row = Path("edit").read_text().split()
            getattr(data, split).y[int(row)] ^= 1
        return data


@pytest.mark.parametrize("edit", ["train 37", "val 19", "test 1"])
def test_resuming_refuses_a_change_of_any_row_of_a_dataset(run, edit):
    def noisy(rounds):
        return settings(Edited, rounds, form="dataset", noisy=True)

    run(noisy(2), out="out")
    Path("edit").write_text(edit)
    with pytest.raises(InputError, match="the data of node-2 has changed"):
        run(noisy(3), out="out", resume=True)
    Path("edit").unlink()
    assert run(noisy(3), out="out", resume=True).summary["rounds"] == 3


def test_resuming_refuses_an_image_that_has_changed_but_kept_its_size(run):
    def draw(number, shade):
        Path(f"a/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), shade).save(f"a/{number % 2}/{number}.bmp")

    for number in range(40):
        draw(number, shade=number)
    images = settings(rounds=2) | {
        "topology": {"kind": "path", "nodes": {"a": {"data": "a"}}},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "images", "size": 2},
    }
    run(images, out="out")
    draw(17, shade=255)
    with pytest.raises(InputError, match="the data of a has changed"):
        run(images, out="out", resume=True, overrides={"algorithm.rounds": 3})


@pytest.fixture
def folders():
    subprocess.run([sys.executable, EXAMPLE / "draw.py"], check=True)
    return shutil.copy(EXAMPLE / "run.yaml", ".")


@pytest.mark.slow
def test_the_example_learns_from_folders_and_predicts_on_images(run, folders):
    Path("north/line/.DS_Store").write_text("")
    Path("north/line/notes.txt").write_text("")
    result = run(folders)
    assert result.classes == ["ellipse", "line", "rectangle"]
    assert result.summary["metrics"]["holdout_accuracy"] > 0.9
    found = result.predict("south").to_pydict()
    right = [
        name.startswith(guess) for name, guess in zip(found["id"], found["prediction"], strict=True)
    ]
    assert len(right) == 300
    assert sum(right) > 270
    Image.open("south/line/3.png").resize((300, 200)).convert("L").save("new.JPG")
    assert result.predict("new.JPG")["prediction"] == result.predict(["new.JPG"])["prediction"]
    assert result.predict("new.JPG")["prediction"].to_pylist() == ["line"]

    Path("south/line/3.png").write_text("not an image")
    with pytest.raises(InputError, match="data of south has changed"):
        run(folders, out=result.path, resume=True, overrides={"algorithm.rounds": 11})
    with pytest.raises(InputError, match=r"cannot read the image .*south/line/3.png"):
        run(folders)


def test_a_budget_does_not_fall_into_step_with_alternating_classes():
    shards = StackedSplit([(torch.arange(2000) % 2,)], [0], 0, RandomStreamId.VAL)
    labels = torch.cat([block.tensors[0][0] for block in shards.blocks(64, budget=1000)])
    assert len(labels) == 1000
    assert 400 < labels.sum() < 600


def test_deep_and_transparent_images_keep_their_picture():
    grey = np.tile(np.array([0, 255], np.uint8).repeat(4), (8, 1))
    Image.fromarray(grey).save("plain.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(grey.astype(np.int32) * 257).save("deep.tif")
    Image.fromarray(grey.astype(np.float32) / 255).save("float.tif")
    Image.fromarray(np.dstack([0 * grey] * 3 + [255 - grey])).save("clear.png")
    plain, *others = read_pixels(["plain.png", "deep.png", "deep.tif", "float.tif", "clear.png"], 8)
    assert (plain.min(), plain.max()) == (-2, 2)
    torch.testing.assert_close(others, [plain] * 4, rtol=0, atol=0.02)
