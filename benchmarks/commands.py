"""This benchmark times each command and Python call as a whole process, beside its floor.

On a small input the floor is `python -c "import torch"`. On a long or a wide one it is a script
that does the least of the same work with pyarrow. The two sides of a ratio take turns.
"""

import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path

from benchmarks.harness import show
from benchmarks.reading import READ_WITH_ARROW, measure_process, write_table

SHAPES = {"small": (300, 12), "long": (1_000_000, 20), "wide": (200, 4000)}
FILES = ("north.csv", "south.csv")
REPEATS = int(os.environ.get("REPEATS", 5))
LINEAR = ("--set", "problem.params={model: linear}")

IMPORT_TORCH = ("-c", "import torch")
_SCORE_WITH_ARROW = """
import sys, numpy, pyarrow as pa
from pyarrow import compute, csv
table = csv.read_csv(sys.argv[1]).drop_columns("outcome")
scores = numpy.zeros(len(table))
for column in table.columns:
    if pa.types.is_string(column.type):
        column = column.dictionary_encode().combine_chunks().indices
    scores += 0.001 * column.fill_null(0).to_numpy()
p = 1 / (1 + numpy.exp(-scores))
classes = pa.array(["sick", "well"]).take((p > 0.5).astype(int))
rows = numpy.arange(len(p)) + 2
csv.write_csv(pa.table({"row": rows, "prediction": classes, "p_sick": 1 - p, "p_well": p}), "out")
"""

GOALS = {
    "small": {"init": 1, "describe": 1, "run": 2.2, "report": 1, "predict": 1.5, "export": 3},
    "long": {"run": 5, "predict": 2.5},
}


def _dsbo(*arguments: str) -> tuple[str, ...]:
    return ("-m", "launcher", *arguments)


def _python(call: str) -> tuple[str, ...]:
    return ("-c", f"import dsbo; {call}")


# Each writes to `out`, if it writes anything.
COMMANDS = {
    "init": _dsbo("init", "out", "--target", "outcome", "--data", *FILES),
    "describe": _dsbo("describe", FILES[0], "--target", "outcome", "--out", "out/north.json"),
    "check": _dsbo("check", "run.yaml", *LINEAR),
    "run": _dsbo("run", "run.yaml", *LINEAR, "--out", "out"),
    "run, simulated": _dsbo("run", "run.yaml", *LINEAR, "--out", "out", "--backend", "sim"),
    "run, auto": _dsbo("run", "run.yaml", "--out", "out"),
    "report": _dsbo("report", "linear"),
    "report, auto": _dsbo("report", "auto"),
    "report --figures": _dsbo("report", "linear", "--figures"),
    "predict": _dsbo("predict", "linear", FILES[0], "--out", "out"),
    "predict, auto": _dsbo("predict", "auto", FILES[0], "--out", "out"),
    "evaluate": _dsbo("evaluate", "run.yaml", "--model", "linear", "--out", "out"),
    "export": _dsbo("export", "linear", "--out", "out/model.onnx"),
    "export, auto": _dsbo("export", "auto", "--out", "out/model.onnx"),
    "dsbo.run": _python("dsbo.run('run.yaml', overrides={'problem.params': {}}, out='out')"),
    "dsbo.evaluate": _python("dsbo.evaluate('run.yaml', ['linear'], out='out')"),
    "Result.predict": _python(f"dsbo.Result('linear').predict('{FILES[0]}')"),
    "Result.coefficients": _python("dsbo.Result('linear').coefficients()"),
    "Result.curves": _python("dsbo.Result('auto').curves()"),
}
# These read no table, so their floor is the import on any input.
WITHOUT_ROWS = ("report", "export", "Result.coefficients", "Result.curves")
# These read neither a table nor a model, and so run on the small input only.
SMALL_COMMANDS = {
    "--version": _dsbo("--version"),
    "status": _dsbo("status", "linear"),
    "gather": _dsbo("gather", "linear", "--out", "out"),
    "certs": _dsbo("certs", "run.yaml", "--out", "out"),
    "deploy": _dsbo("deploy", "compose", "run.yaml", "--out", "out"),
    "compare": _dsbo("compare", "compare.yaml", "--out", "out"),
}
_COMPARISON = "run: run.yaml\nmethods: {dsgda-local: {}}\nseeds: [0]\n"


def _choose_floor(name: str, shape: str) -> Sequence[str]:
    if shape == "small" or name.startswith(WITHOUT_ROWS):
        return IMPORT_TORCH
    if "predict" in name:
        return ("-c", _SCORE_WITH_ARROW, FILES[0])
    return ("-c", READ_WITH_ARROW, *FILES[: 1 if name == "describe" else 2])


def _measure(arguments: Sequence[str]) -> tuple[float, float]:
    measured = measure_process(*arguments)
    if Path("out").is_dir():
        shutil.rmtree("out")
    Path("out").unlink(missing_ok=True)
    return measured


@contextmanager
def _in_a_study(rows: int, columns: int) -> Iterator[None]:
    """Work in a new folder with two sites' files, and the run file that `init` writes for them."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for seed, file in enumerate(FILES):
            write_table(Path(file), rows, columns, seed, has_signal=True)
        measure_process(*_dsbo("init", "--target", "outcome", "--data", *FILES))
        measure_process(*_dsbo("run", "run.yaml", *LINEAR, "--out", "linear"))
        yield


def time_commands(shape: str) -> None:
    """`COMMANDS="run predict"` in the environment chooses some of them."""
    commands = COMMANDS | (SMALL_COMMANDS if shape == "small" else {})
    if chosen := os.environ.get("COMMANDS", "").split():
        commands = {name: each for name, each in commands.items() if name in chosen}
    with _in_a_study(*SHAPES[shape]):
        Path("compare.yaml").write_text(_COMPARISON)
        if any("auto" in name or "curves" in name for name in commands):
            measure_process(*_dsbo("run", "run.yaml", "--out", "auto"))
        for name, arguments in commands.items():
            pairs = []
            # A slow command is repeated less often.
            while len(pairs) < REPEATS and sum(ours for ours, _ in pairs) < 20:
                floor, _ = _measure(_choose_floor(name, shape))
                pairs.append((_measure(arguments)[0], floor))
            seconds, floor = map(statistics.median, zip(*pairs, strict=True))
            ratio = statistics.median(ours / floor for ours, floor in pairs)
            goal = GOALS.get(shape, {}).get(name, "")
            figure = f"{seconds:.2f}; {floor:.2f}; {ratio:.2f}"
            show(f"{shape} {name}: seconds; its floor's; ratio", figure, str(goal))


def memory_of_predict() -> None:
    _, columns = SHAPES["long"]
    with _in_a_study(1000, columns):
        peaks = []
        for rows in (1_000_000, 10_000_000):
            write_table(Path(FILES[0]), rows, columns, seed=2)
            peaks.append(_measure(COMMANDS["predict"])[1])
    few, many = peaks
    figure = f"{few / 2**10:.0f}; {many / 2**10:.0f}; {many / few:.2f}"
    show("predict, 1 and 10 million rows: MiB; ratio", figure, "under 1.2")


PARTS = {shape: lambda shape=shape: time_commands(shape) for shape in SHAPES}
PARTS["memory"] = memory_of_predict
