"""The manual's example of real data."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.builders import ROOT

HEART = Path(os.environ.get("DSBO_DATA_DIR", "unset"), "tables", "heart")


@pytest.mark.skipif(not HEART.is_dir(), reason="needs $DSBO_DATA_DIR/tables/heart")
def test_the_four_hospitals_files_run_as_they_are(run):
    shutil.copytree(HEART, "heart")
    result = run(shutil.copy(ROOT / "docs/examples/heart/run.yaml", "heart"))
    assert result.summary["positive_class"] == "sick"
    assert result.summary["metrics"]["holdout_auc"] > 0.85
