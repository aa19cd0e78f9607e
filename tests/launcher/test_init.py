"""`dsbo init --data`, and the manual's example of real data."""

import os
import shutil
from pathlib import Path

import pytest
import yaml

from launcher.commands.init import write_for_tables
from tests.support.builders import NORTH, ROOT, SOUTH
from tests.support.processes import cli

HEART = Path(os.environ.get("DSBO_DATA_DIR", "unset"), "tables", "heart")


def test_init_writes_a_run_for_the_users_own_files():
    Path("data").mkdir()
    Path("data/pumps.north.csv").write_text(NORTH.replace(",,", ",?,"))
    Path("data/pumps.south.csv").write_text(SOUTH.replace(",", ";"))
    said = cli(
        "init", "study", "--data", *sorted(Path("data").iterdir()), "--target", "state"
    ).stdout
    lines = [" ".join(line.split()) for line in said.splitlines()]
    worn = (NORTH + SOUTH).count("worn")
    assert any(line.startswith("seal a category: lip, mechanical, packed") for line in lines)
    assert "pump left out, under data.ignore" in lines
    assert f"state the target: sound ({280 - worn}), worn ({worn})" in lines
    nodes = yaml.safe_load(Path("study/run.yaml").read_text())["topology"]["nodes"]
    assert nodes == {
        "north": {"data": "../data/pumps.north.csv"},
        "south": {"data": {"train": "../data/pumps.south.csv", "delimiter": ";"}},
    }
    ran = cli(
        "run", "study/run.yaml", "--set", "algorithm.rounds=5", "--set", "report=false"
    ).stdout
    assert ran.index(f"sound ({280 - worn}), worn ({worn})") < ran.index("round 0")


def test_init_writes_nothing_for_files_that_it_cannot_read():
    Path("a.csv").write_text(NORTH)
    refused = cli("init", "--data", "a.csv", "--target", "stat")
    assert (refused.returncode, Path("run.yaml").exists()) == (2, False)
    assert "did you mean 'state'?" in refused.stderr


@pytest.mark.skipif(not HEART.is_dir(), reason="needs $DSBO_DATA_DIR/tables/heart")
def test_the_four_hospitals_files_run_as_they_are(run):
    shutil.copytree(HEART, "heart")
    result = run(shutil.copy(ROOT / "docs/examples/heart/run.yaml", "heart"))
    assert result.summary["positive_class"] == "sick"
    assert result.summary["metrics"]["holdout_auc"] > 0.85


def test_init_lists_the_classes_if_one_is_too_rare_to_be_sent(run):
    Path("north.csv").write_text(NORTH.replace(",worn", ",broken", 3))
    write_for_tables(Path("study"), [Path("north.csv")], "state", {})
    assert run("study/run.yaml").classes == ["broken", "sound", "worn"]
