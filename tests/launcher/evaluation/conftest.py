from itertools import count

import pytest

import dsbo
from tests.launcher.evaluation.patients import draw_patients, training_settings, write_rows


@pytest.fixture
def evaluate(tmp_path):
    """`dsbo.evaluate`, quietly and without a report, in the simulator unless told otherwise."""
    numbers = count()

    def evaluate(source, models, backend="sim", **options):
        options.setdefault("out", tmp_path / f"evaluation-{next(numbers)}")
        options["overrides"] = {"report": False} | options.get("overrides", {})
        return dsbo.evaluate(source, models, backend=backend, quiet=True, **options)

    return evaluate


@pytest.fixture(scope="package")
def study(tmp_path_factory):
    """The settings of a run on two sites' patients, its model, and one that ignores the glucose."""
    folder = tmp_path_factory.mktemp("study")
    files = {
        name: write_rows(folder / f"{name}.csv", draw_patients(400, seed))
        for seed, name in enumerate(("north", "south"))
    }
    settings = training_settings(files)
    full = dsbo.run(settings, backend="sim", out=folder / "full", quiet=True)
    overrides = {"data.ignore": ["glucose"]}
    weak = dsbo.run(settings, backend="sim", out=folder / "weak", overrides=overrides, quiet=True)
    return settings, full, weak
