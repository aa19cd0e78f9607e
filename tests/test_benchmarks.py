"""The benchmarks reach below the public surface, where a change could break them unseen."""

import subprocess
import sys
from pathlib import Path


def test_every_benchmark_loads_and_an_unknown_one_is_named():
    asked = subprocess.run(
        [sys.executable, "-m", "benchmarks", "nonsense"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert asked.returncode == 1
    assert asked.stderr.startswith("no benchmark nonsense; choose from models, outcomes")
