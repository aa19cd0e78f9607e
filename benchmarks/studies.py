"""This module runs dsbo on a split as a newcomer would: from the file that `dsbo init` writes."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import dsbo
from benchmarks.table_splits import Split

CLASSES = np.array(["no", "yes"])
# These are changes to the run file.
ADDITIVE = {"problem.params.model": "additive"}
SHARED_ONLY = {"problem.params.site_effects": False}
LINEAR = {"problem.params.model": "linear"} | SHARED_ONLY


@dataclass(frozen=True)
class Study:
    """A study is a folder with each site's files and `run.yaml`, which names no test file."""

    split: Split
    folder: Path

    @property
    def run_file(self) -> Path:
        return self.folder / "run.yaml"

    @property
    def nodes(self) -> list[str]:
        return [f"site-{site}" for site in range(len(self.split.site_names))]

    def get_file(self, node: str, part: str) -> Path:
        """Return the path of a site's "train" or "test" rows."""
        return self.folder / part / f"{node}.csv"

    def simulate(self, changes: dict) -> tuple[np.ndarray, dict]:
        """Return the test rows' predictions, each by its own site's model, and the metrics."""
        predictions, metrics, _ = self._simulate(changes)
        return predictions, metrics

    def simulate_with_history(self, changes: dict) -> tuple[np.ndarray, list[dict]]:
        """Return the same predictions, and the metrics of each evaluation."""
        predictions, _, history = self._simulate(changes)
        return predictions, history

    def _simulate(self, changes: dict) -> tuple[np.ndarray, dict, list[dict]]:
        predictions = np.empty(len(self.split.test_sites))
        column = "prediction" if self.split.is_regression else f"p_{CLASSES[1]}"
        overrides = {"report": False, "seed": self.split.seed} | changes
        with tempfile.TemporaryDirectory() as out:
            result = dsbo.run(
                self.run_file, backend="sim", overrides=overrides, out=out, quiet=True
            )
            for site, node in enumerate(self.nodes):
                found = result.predict(self.get_file(node, "test"), node=node)
                predictions[self.split.test_sites == site] = found[column].to_numpy()
            return predictions, result.summary["metrics"], result.metrics


@contextmanager
def write_study(split: Split) -> Iterator[Study]:
    """Write the sites' files to a temporary folder, and give the training files to `dsbo init`."""
    targets = split.targets if split.is_regression else CLASSES[split.targets]
    rows = split.features.assign(target=targets)
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(split, Path(scratch))
        for part, is_in_part in (("train", ~split.is_test), ("test", split.is_test)):
            (study.folder / part).mkdir()
            for site, node in enumerate(study.nodes):
                own = rows[is_in_part & (split.sites == site)]
                own.to_csv(study.get_file(node, part), index=False)
        files = [study.get_file(node, "train") for node in study.nodes]
        init = ["init", study.folder, "--target", "target", "--data", *files]
        subprocess.run(
            [sys.executable, "-m", "launcher", *init], check=True, stdout=subprocess.DEVNULL
        )
        yield study
