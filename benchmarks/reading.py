"""This benchmark times `dsbo init` against a script that only reads the same files with pyarrow."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import show

SHAPES = {"long": (1_000_000, 20), "wide": (200, 4000)}
GROWTH = {"long": (100_000, 1_000_000), "wide": (200, 2000)}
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


def measure_init(rows: int, columns: int) -> tuple[float, float, float]:
    """Return the medians of `init`'s seconds, its memory and its time over pyarrow's."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, "north.csv"), Path(scratch, "south.csv")]
        for seed, file in enumerate(files):
            write_table(file, rows, columns, seed)
        trials = []
        for repeat in range(REPEATS):
            floor, _ = measure_process("-c", READ_WITH_ARROW, *files)
            init = ["init", Path(scratch, str(repeat)), "--target", "outcome", "--data", *files]
            seconds, memory = measure_process("-m", "launcher", *init)
            trials.append((seconds, memory, seconds / floor))
    seconds, memory, ratio = map(statistics.median, zip(*trials, strict=True))
    return seconds, memory, ratio


def reading() -> None:
    for name, (rows, columns) in SHAPES.items():
        measured = {count: measure_init(count, columns) for count in GROWTH[name]}
        seconds, _, ratio = measured[rows]
        label = f"init on 2 files of {rows:,} x {columns:,}: seconds; over pyarrow"
        show(label, f"{seconds:.2f}; {ratio:.1f}", "4")
        small, large = measured.values()
        fewer, more = GROWTH[name]
        label = f"{more:,} rows over {fewer:,}: the time; the memory"
        show(label, f"{large[0] / small[0]:.1f}; {large[1] / small[1]:.1f}", "10; 10")
