"""The same rows in several splits are refused, and rows that are equal by chance are not."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dsbo import InputError
from tests.support.builders import sites
from tests.support.tables import rows_of, write_table

REFUSED = "so scores would be of fitted rows"
PRIVACY = {"epsilon": 4, "ranges": {f"x{i}": [-2, 2] for i in range(4)}}


def one_site(**files):
    settings = sites([None], rounds=1, target="y", id=None, levels={"y": [0, 1]})
    settings["topology"]["nodes"]["a"]["data"] = files
    return settings


def frame(rows=200, seed=0, kinds=None):
    """With `kinds`, each feature has only so many values."""
    x, y = rows_of(rows, seed)
    x = x if kinds is None else (abs(x) * 1000).astype(int) % kinds
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(4)]).assign(y=y)


def saved(table, path):
    Path(path).parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False) if path.endswith(".csv") else table.to_parquet(path)
    return path


def linked(link):
    link("a.csv", "other.csv")
    return "other.csv"


def parts_of_a_folder(table):
    """Its rows are so alike that only the files show the overlap."""
    for part in range(3):
        saved(frame(seed=part, kinds=2), f"parts/{part}.parquet")
    return {"train": {"file": "parts", "format": "parquet"}, "test": "parts/1.parquet"}


SPELLINGS = {
    "itself": lambda table: {"val": "a.csv"},
    "symbolic link": lambda table: {"test": linked(os.symlink)},
    "hard link": lambda table: {"test": linked(os.link)},
    "copy": lambda table: {"test": linked(shutil.copy)},
    "shuffled Parquet": lambda table: {"val": saved(table[::-1].iloc[:, ::-1], "b.parquet")},
    "one row changed": lambda table: {"val": saved(pd.concat([table[1:], frame(1, 5)]), "b.csv")},
    "some of its rows": lambda table: {"test": saved(table[50:80], "b.csv")},
    "val and test": lambda table: dict.fromkeys(("val", "test"), saved(frame(seed=1), "b.csv")),
    "folder": parts_of_a_folder,
    "DataFrame": lambda table: {"train": table, "test": table},
    "alike DataFrame": lambda table: dict.fromkeys(("train", "test"), frame(kinds=2)),
}


@pytest.mark.parametrize("privacy", [None, PRIVACY], ids=["plain", "private"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_table_in_two_splits_is_refused_before_anything_is_spent(run, spelling, privacy):
    table = frame().round(4)
    files = {"train": saved(table, "a.csv")} | SPELLINGS[spelling](table)
    with pytest.raises(InputError, match=REFUSED):
        run(one_site(**files) | {"privacy": privacy})
    assert not any(path.stat().st_size for path in Path().rglob("ledger.jsonl"))


@pytest.mark.parametrize("backend", ["sim", "local"])
def test_one_sites_training_file_cannot_test_at_another(run, backend):
    settings = sites([None, None], target="y", id=None)
    for seed, name in enumerate("ab"):
        write_table(f"{name}.csv", *rows_of(100, seed))
    settings["topology"]["nodes"]["b"]["data"] = {"train": "b.csv", "test": "a.csv"}
    with pytest.raises(InputError, match="in both a's `train` and b's `test`"):
        run(settings, backend)


@pytest.mark.parametrize("kinds", [2, 5, 12])
def test_rows_that_are_equal_by_chance_are_accepted(run, kinds):
    train, test = (frame(3000, seed, kinds).sort_values("x0") for seed in (0, 1))
    assert len(train.merge(test)) > 100
    assert run(one_site(train=train, test=test)).summary["metrics"]["test_rows"] == 3000


def test_a_few_equal_rows_and_other_lines_of_one_file_are_accepted(run):
    table = frame()
    assert run(one_site(train=table, test=pd.concat([frame(seed=1), table[:3]]))).metrics
    saved(table, "a.csv")
    last_rows = {"file": "a.csv", "skip_rows": 151, "columns": list(table)}
    result = run(one_site(train={"file": "a.csv", "skip_footer": 50}, test=last_rows))
    assert result.summary["metrics"]["test_rows"] == 50


def test_copies_of_images_under_other_names_are_refused(run):
    random = np.random.default_rng(0)
    for number in range(40):
        image = Image.fromarray(random.integers(255, size=(8, 8, 3), dtype=np.uint8))
        for folder in ("train", "test"):
            Path(folder, str(number % 2)).mkdir(parents=True, exist_ok=True)
            image.save(f"{folder}/{number % 2}/{folder}-{number}.png")
    with pytest.raises(InputError, match=REFUSED):
        run(one_site(train="train", test="test") | {"data": {"name": "images"}})
