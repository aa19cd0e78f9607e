"""This module writes made-up CSV files, and times a process that reads them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

SHAPES = {"long": (1_000_000, 20), "wide": (200, 4000)}
REPEATS = 5

READ_WITH_ARROW = "import sys, pyarrow.csv; [pyarrow.csv.read_csv(f) for f in sys.argv[1:]]"
# A process inherits its parent's peak memory, so a small process starts the one that is measured.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
if done.returncode:
    sys.exit(done.stderr)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_table(path: Path, rows: int, columns: int, seed: int, has_signal: bool = False) -> None:
    """Write a CSV file of mostly numbers, in which every tenth column is a category.

    A quarter of the columns lack 5% of their values. With `has_signal`, the outcome depends on the
    first two.
    """
    random = np.random.default_rng(seed)
    cities = pa.array(["Basel", "Bern", "Chur", "Geneva", "Lugano", "Zurich"])
    cells = {}
    for number in range(1, columns):
        is_missing = random.random(rows) < (0.05 if number % 4 == 0 else 0)
        if number % 10 == 0:
            values = cities.take(pa.array(random.integers(6, size=rows), mask=is_missing))
        elif number % 3 == 0:
            values = pa.array(random.integers(18, 90, rows), mask=is_missing)
        else:
            values = pa.array(random.normal(50, 10, rows).round(3), mask=is_missing)
        cells[f"column_{number}"] = values
    is_well = random.integers(2, size=rows)
    if has_signal:
        difference = cells["column_1"].to_numpy() - cells["column_2"].to_numpy()
        is_well = (difference > random.logistic(0, 10, rows)).astype(int)
    cells["outcome"] = pa.array(["sick", "well"]).take(is_well)
    csv.write_csv(pa.table(cells), path, csv.WriteOptions(quoting_style="none"))


def measure_process(*arguments: object) -> tuple[float, float]:
    """Run Python with these arguments, and return its seconds and its peak memory."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    seconds, memory = subprocess.check_output(command).split()
    return float(seconds), float(memory)
