"""What the report and the terminal say of additive models and site effects."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dsbo
from dsbo_node.data.basis.axes import Axis
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from launcher.report.html_renderer import write_page
from launcher.report.report_inputs import ReportInputs
from launcher.report.run_page import build_run_page
from launcher.report.term_charts import Curve, plot_curves
from launcher.results.summary_text import describe_result
from tests.support.builders import clinics
from tests.support.pages import HOSTILE, Report


def read_page(folder, site=None):
    """Build a page without the figure files, which are slow."""
    write_page(build_run_page(ReportInputs.read(RunFolder(Path(folder))), site), Path())
    return Report(".")


def get_curve(chart, label):
    return np.array(chart["x"]), np.array(chart["series"][label])


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curves")
    settings = clinics(folder, "additive", rounds=50, ward=HOSTILE)
    return dsbo.run(settings, backend="sim", out=folder / "out", quiet=True)


def test_curves_are_in_the_columns_units_and_show_where_the_rows_lie(regression):
    page = read_page(regression.path)
    dose, effect = get_curve(page.charts["dose"], "effect")
    assert dose.min() == pytest.approx(0, abs=5) and dose.max() == pytest.approx(100, abs=5)
    assert effect == pytest.approx(300 * np.cos(np.pi * dose / 50), abs=90)
    rows_by_age = page.charts["age"]["histogram"]
    assert sum(rows_by_age[10:20]) > 2 * sum(rows_by_age[:10])
    assert "The strongest pairs" in page.text and "age × weight" in page.text
    assert HOSTILE in page.text
    for internal in ("smallness", "log_l2", "by_term"):
        assert internal not in page.text


def test_a_sites_page_shows_its_own_curve_beside_the_shared_one(regression):
    charts = {site: read_page(regression.path, site).last_charts["weight"] for site in "ab"}
    assert charts["a"]["series"]["shared"] == pytest.approx(charts["b"]["series"]["shared"], abs=1)
    slopes = {site: np.polyfit(*get_curve(charts[site], "this site"), 1)[0] for site in "ab"}
    assert slopes["b"] - slopes["a"] == pytest.approx(20, rel=0.35)


@pytest.mark.parametrize("model", ["additive", "linear"])
def test_the_shared_page_is_the_same_beside_a_sites_effects(run, regression, model):
    """A site that is not the first member has the shared files only in its node's folder."""
    result = regression if model == "additive" else run(clinics(Path(), model, rounds=5))
    expected = read_page(result.path)
    node = Path("site/nodes/b")
    shutil.copytree(result.path / "nodes/b", node)
    for file in result.path.glob("*.*"):
        shutil.copy(file, node)
    shared, own = read_page("site"), read_page("site", "b")

    def get_model_section(page):
        return page.text.partition("The model model")[2].partition("Who took part")[0]

    assert get_model_section(shared) == get_model_section(expected) != ""
    assert shared.charts == expected.charts
    assert "this site adds" in own.text and "this site adds" not in shared.text


def test_a_linear_model_lists_a_sites_changes_to_the_coefficients(run):
    result = run(clinics(Path(), "linear", rounds=10))
    shared, own = (
        result.coefficients(node).to_pandas().set_index("feature")["coefficient"]
        for node in (None, "b")
    )
    text = read_page(result.path, "b").text
    assert f"{shared['weight']:.4g} dose " in text
    assert f"feature coefficient weight {own['weight'] - shared['weight']:.4g}" in text


@pytest.mark.parametrize(("far", "share"), [(120, 0.005), (390, 0.03)])
def test_a_private_curve_is_not_stretched_to_a_knot_that_noise_has_made(far, share):
    values = np.array([20, 40, 60, 80, far, np.nan])
    shares = np.array([0.1, 0.4, 0.4, 0.1 - share, share, 0])
    axis = Axis("age", [0], values, [*[None] * 5, "(missing)"], shares, (values[:, None] - 50) / 20)
    for is_noised, last in ((True, 80), (False, far)):
        (chart,) = plot_curves([Curve(axis, {"effect": values / 10})], is_noised=is_noised).charts
        assert (chart.x[0], chart.x[-1], chart.series["effect"][-1]) == (20, last, last / 10)


def test_many_columns_and_classes_give_a_small_page(run):
    random = np.random.default_rng(0)
    features = random.normal(size=(400, 60)).round(2)
    rows = [",".join([*map(str, row), f"class {row[:9].argmax()}"]) for row in features]
    header = ",".join([*(f"x{number}" for number in range(60)), "kind"])
    Path("wide.csv").write_text("\n".join([header, *rows]))
    settings = clinics(Path(), "additive", rounds=2) | {"topology": {"kind": "path", "nodes": 2}}
    result = run(settings | {"data": {"name": "table", "train": "wide.csv", "target": "kind"}})
    page = read_page(result.path)
    curves = [chart for chart in page.charts.values() if "histogram" in chart]
    assert len(curves) == 12 and {len(chart["series"]) for chart in curves} == {4}
    assert "class 3" in page.charts["x3"]["series"]
    assert Path("report.html").stat().st_size < 200_000


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({}, "not used, since nothing showed"),
        ({"network_share": 0.0}, "not used, since held-out rows have shown no gain"),
        ({"network_share": 0.4}, "has 40% of the blend; curves and pairs explain 93.5%"),
    ],
)
def test_the_terminal_names_the_network_and_the_main_columns(regression, metrics, expected):
    shutil.copytree(regression.path, "out")
    summary = regression.summary | {"explained_by_curves": 0.935}
    summary["metrics"] = summary["metrics"] | metrics
    Path("out/summary.json").write_text(json.dumps(summary))
    text = describe_result(dsbo.Result("out"), Plan.read(clinics(Path(), "auto")))
    assert expected in text and "each site has its own effects" in text
    (line,) = (line for line in text.splitlines() if "matters most" in line)
    assert "dose" in line and "age × weight" in line
