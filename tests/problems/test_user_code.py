"""Users' files, what they import, and mistakes in them."""

import sys
from pathlib import Path

import pytest

from dsbo import InputError
from tests.support.builders import FAST, awkward, small, write
from tests.support.processes import cli

PROBLEM = """
import torch
from dsbo import Data, Problem
from helper import TARGET

class Mine(Problem):
    def load(self, agent):
        return Data((torch.zeros(2, 1),), (torch.zeros(2, 1),))
    def init(self, data):
        return {"a": torch.zeros(1)}, {"w": torch.zeros(1)}
    def upper(self, x, y, batch):
        return (y["w"] - TARGET).square().sum()
    lower = upper
"""


def project(folder, target):
    Path(folder, "parts/deep").mkdir(parents=True, exist_ok=True)
    Path(folder, "mine.py").write_text(PROBLEM)
    Path(folder, "helper.py").write_text(
        "from parts.deep import numbers\nTARGET = numbers.TARGET\n"
    )
    Path(folder, "parts/deep/numbers.py").write_text(f"TARGET = {target}\n")
    return small(1, problem={"name": f"{folder}/mine.py:Mine"}, data=None, algorithm=FAST)


def test_each_run_has_its_own_helpers_and_an_edit_counts(run):
    path = list(sys.path)
    results = [run(project(*each)) for each in (("one", 1), ("two", 2), ("one", 3))]
    assert [round(result.model["w"].item()) for result in results] == [1, 2, 3]
    assert ("helper" in sys.modules, sys.path) == (False, path)
    with pytest.raises(InputError, match=r"problem imports is helper.py, parts/deep/numbers.py"):
        run(project("one", 3), out=results[0].path, resume=True)


def test_a_metric_that_is_undefined_is_left_out(run, capsys):
    stop = {"metric": "val_ratio", "better": "higher", "patience": 100}
    first, last = run(awkward(kind="UndefinedMetric") | {"stop": stop}).metrics
    assert ("val_ratio" in first, first["val_size"], last["val_ratio"]) == (False, 0, 1)
    assert "val_ratio is left out" in capsys.readouterr().err


def test_one_module_in_both_levels_is_refused(run):
    with pytest.raises(InputError, match="into both x and y"):
        run(awkward(kind="OneModuleTwice"))


def test_the_command_flushes_a_file_that_a_simulated_problem_left_open():
    file = write(Path(), project("one", 1))
    with Path("one/mine.py").open("a") as source:
        source.write('\nLOG = open("log.txt", "w")\nLOG.write("kept")\n')
    assert cli("run", file, "--backend", "sim").returncode == 0
    assert Path("log.txt").read_text() == "kept"
