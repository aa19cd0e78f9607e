"""`dsbo.compare`: equal costs, edges of grids, and the files that go into a paper."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

import dsbo
from dsbo_node.config.algorithms import OwnAlgorithmSettings
from dsbo_node.planning.plan import Plan
from launcher.compare.cost_limit import fit_rounds_to_limit
from launcher.compare.grid_edges import find_grid_edges
from launcher.compare.settings import CostLimit
from launcher.compare.trial_executor import TrialExecutor
from launcher.compare.trial_planning import plan_comparison
from launcher.report.figures.metric_curves import draw_curves
from launcher.report.figures.paper_figures import PAPER_STYLE, make_file_names, plot_paper_figure
from launcher.report.figures.style import get_line_style
from launcher.report.latex_table import format_tabular
from tests.support.builders import PROBLEMS, STEPS, small
from tests.support.outputs import metrics_of
from tests.support.user_code.algorithms import Descent

AWKWARD = r"[50% R&D_$x^2$ \input{a} <α> ~#--"


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_every_trial_keeps_the_run_files_consensus_steps():
    _, trials = plan_comparison(
        {
            "run": small(algorithm={"name": "dsgda-gt", "consensus_steps": 3}),
            "methods": {"dsgda-fast": {}},
        }
    )
    assert {trial.plan.run.algorithm.consensus_steps for trial in trials} == {3}


def test_a_comparison_from_python_holds_bytes_equal_and_writes_a_papers_files(capsys):
    methods = {
        AWKWARD: {"name": "dsgda-gt", "eta_x": 0.05, "eta_z": np.array([1e-4, 1e-3])},
        "mine": {"name": Descent},
    }
    design = {
        "run": small(),
        "methods": methods,
        "seeds": range(2),
        "scenarios": {"../up": {}},
        "equal": {"bytes_sent": "60kB"},
        "figures": "val_loss",
    }
    found = dsbo.compare(design, out="out", quiet=True)
    printed = capsys.readouterr()
    assert (found.path, printed.out) == (Path("out"), "")
    tracking, plain = found.rows
    assert tracking["edge"] == rows("out/results.csv")[0]["edge"] == "eta_z: try larger"
    assert "edge of its grid (eta_z: try larger)" in printed.err
    assert "edge of its grid (eta_z: try larger)" in Path("out/report.html").read_text()
    assert plain["total_rounds"] > 2 * tracking["total_rounds"]
    for row in found.rows:
        assert 57_000 < row["total_bytes_sent"] <= 60_000

    lines = rows("out/curves.csv")
    for trial in rows("out/trials.csv")[2:]:
        own = [m for m in lines if (m["method"], m["seed"]) == (trial["method"], trial["seed"])]
        truth = [line["val_loss"] for line in metrics_of(Path("out", trial["folder"]))]
        assert [float(line["val_loss"]) for line in own] == pytest.approx(truth)

    assert f"{plain['val_loss']:.4g} $\\pm$" in Path("out/results.tex").read_text()
    for cost in ("seconds", "round", "bytes_sent", "oracle_calls"):
        name = f"out/figures/up-val_loss-vs-{cost}"
        assert b"/MediaBox [ 0 0 237.6 " in Path(f"{name}.pdf").read_bytes()  # 3.3 inches
        assert Image.open(f"{name}.png").width == 990


@pytest.mark.parametrize(
    ("cost", "amount", "changes"),
    [
        ("oracle_calls", 200, {"algorithm.inner_steps": 3}),
        ("oracle_calls", 3000, {"algorithm": {"name": "dsgda-local", "batch_size": 8}}),
        ("bytes_sent", 30_000, {"eval_every": 3}),
        # The pilot ends long before this one does, and its exchanges differ in size.
        (
            "bytes_sent",
            500_000,
            {
                "topology": {
                    "nodes": list("abc"),
                    "sequence": [[["a", "b"]], [["a", "b"], ["b", "c"], ["a", "c"]]],
                }
            },
        ),
    ],
)
def test_equal_gives_the_most_rounds_that_the_amount_pays_for(run, cost, amount, changes):
    def spent(rounds):
        return run(small(), overrides=changes | {"algorithm.rounds": rounds}).metrics[-1][cost]

    plan = Plan.read(small(), changes | {"algorithm.rounds": 1000})
    rounds = fit_rounds_to_limit(plan, CostLimit(**{cost: amount})).run.algorithm.rounds
    assert spent(rounds) <= amount < spent(rounds + 1)


@pytest.mark.parametrize(
    ("nodes", "equal", "message"),
    [
        (3, {"oracle_calls": 2}, "one round take 3 oracle calls"),
        (1, {"bytes_sent": "1MB"}, "add nothing to bytes_sent"),
    ],
)
def test_an_amount_that_cannot_be_spent_is_explained(nodes, equal, message):
    design = {"run": small(nodes), "methods": {"dsgda-gt": STEPS}, "seeds": [0], "equal": equal}
    with pytest.raises(dsbo.InputError, match=message):
        dsbo.compare(design, quiet=True)


@pytest.mark.slow
def test_a_method_that_does_not_fit_one_graph_is_a_row():
    graphs = {kind: {"topology.kind": kind} for kind in ("ring", "one-peer-exponential")}
    design = {"run": small(rounds=5), "methods": {"dsgda-fast": {}}, "scenarios": graphs}
    found = dsbo.compare(design | {"seeds": [0], "figures": []}, quiet=True).rows
    assert [row["status"] for row in found] == ["finished", "refused in 1 of 1"]
    assert "one symmetric W" in found[1]["cause"]


@pytest.mark.slow
def test_real_nodes_are_held_to_equal_bytes_although_scores_are_most_of_them():
    design = {"run": small(), "methods": {"dsgda-local": {}}, "seeds": [0], "figures": []}
    (row,) = dsbo.compare(design | {"equal": {"bytes_sent": "3MB"}, "backend": "local"}).rows
    assert row["total_bytes_sent"] == pytest.approx(3e6, rel=0.05)


@pytest.mark.slow
def test_trials_with_equal_costs_are_shared_out_and_kept_and_a_shortfall_is_told(capsys):
    def compare(calls, shard=None, figures=(), **changes):
        design = {"run": small(**changes), "methods": {"dsgda-gt": STEPS}, "seeds": [0, 1]}
        found = dsbo.compare(
            design | {"equal": {"oracle_calls": calls}, "figures": figures}, shard=shard
        )
        printed = capsys.readouterr()
        totals = [row["total_rounds"] for row in found.rows]
        return totals, printed.out.count(", seed "), "instead of" in printed.err

    assert compare(300, "2/2") == ([], 1, False)
    assert compare(300, "1/2") == ([100], 1, False)
    assert compare(300, rounds=7) == ([100], 0, False)
    assert compare(330, figures=None, stop={"target": 10}) == ([20], 2, True)
    assert Path("runs/compare/figures/disagreement-vs-oracle_calls.pdf").exists()


@pytest.mark.parametrize(
    ("key", "grid", "winner", "edges"),
    [
        ("eta_z", [0.1, 0.01, 1], 0.01, {"eta_z": "smaller"}),
        ("eta_z", [0.1, 0.01, 1], 0.1, {}),
        ("inner_steps", [2, 4], 2, {"inner_steps": "smaller"}),
        ("inner_steps", [1, 4], 1, {}),
        ("eta_x", [0, 1], 0, {}),
        ("batch_size", [4, 8, "full"], "full", {}),
    ],
)
def test_an_edge_is_flagged_only_where_the_grid_can_go_on(key, grid, winner, edges):
    _, trials = plan_comparison(
        {"run": small(), "methods": {"dsgda-gt": {key: grid}}, "seeds": [0]}
    )
    assert find_grid_edges(trials[grid.index(winner)], trials) == edges


def test_an_edited_class_of_a_notebook_is_not_taken_for_the_old_one():
    def names():
        mine = type("Mine", (Descent,), {})
        trials = plan_comparison({"run": small(), "methods": {"m": {"name": mine}}, "seeds": [0]})[
            1
        ]
        assert isinstance(trials[0].plan.run.algorithm, OwnAlgorithmSettings)
        return trials[0].name

    assert names() != names()


def history(*points, metric="val_loss"):
    return [{"seconds": seconds, metric: value} for seconds, value in points]


def test_a_curve_is_the_mean_of_seeds_whose_times_differ_and_that_end_early():
    seeds = [history((0, 4), (2, 2), (4, 1)), history((0, 6), (1, 3))]
    axes = Figure().subplots()
    draw_curves(axes, {"a": seeds}, "seconds", "val_loss")
    assert axes.lines[0].get_xydata().tolist() == [[0, 5], [1, 3], [2, 2.5], [4, 2]]
    band = {tuple(point) for point in axes.collections[0].get_paths()[0].vertices}
    assert band == {(0, 4), (0, 6), (1, 3), (2, 2), (2, 3), (4, 1), (4, 3)}


@pytest.mark.parametrize(
    ("metric", "values", "scale"),
    [
        ("val_loss", (0.7, 0.3), "linear"),
        ("val_loss", (0.7, 0.003), "log"),
        ("val_loss", (70, -0.3), "linear"),
        ("test_accuracy", (0.01, 0.9), "linear"),
        ("consensus_error", (0, 0.2, 0.1), "log"),
        ("disagreement", (0, 0), "linear"),
    ],
)
def test_log_axes_are_where_they_belong(metric, values, scale):
    axes = Figure().subplots()
    draw_curves(axes, {"a": [history(*enumerate(values), metric=metric)]}, "seconds", metric)
    assert axes.get_yscale() == scale


@rc_context(PAPER_STYLE)
def test_in_a_column_nothing_is_cut_off_or_covered_and_strokes_differ_without_colour():
    seeds = [history((0, 0.000123451), (1, 0.000123459))]
    histories = {f"a method with a long name {number}": seeds for number in range(9)}
    figure = plot_paper_figure(histories, "val_loss", "seconds", "seconds")
    figure.draw_without_rendering()
    legend, axes = figure.legends[0].get_window_extent(), figure.axes[0].get_tightbbox()
    assert legend.y0 >= figure.axes[0].bbox.y1
    for box in (legend, axes):
        assert (box.min >= -0.5).all() and (box.max <= figure.bbox.max + 0.5).all()
    assert (
        len({(get_line_style(i)["marker"], get_line_style(i)["linestyle"]) for i in range(9)}) == 9
    )
    assert len({line.get_marker() for line in figure.axes[0].lines[:7]}) == 7


def test_any_labels_give_distinct_and_safe_file_names():
    names = make_file_names(["By label", "by/label", "by_label_2", "..", "数据", "x" * 999, ""])
    assert names == ["by_label", "by_label_2", "by_label_2_3", "4", "5", "x" * 48, ""]


def test_latex_keeps_users_text_as_text():
    assert format_tabular(["method", "val loss"], [[AWKWARD, "1 ± 2"]]).splitlines()[5] == (
        r"{[}50\% R\&D\_\$x\textasciicircum{}2\$ \textbackslash{}input\{a\} "
        r"\textless{}$\alpha$\textgreater{} \textasciitilde{}\#-{}- & 1 $\pm$ 2 \\"
    )


@pytest.mark.slow
def test_importing_dsbo_does_not_import_matplotlib():
    code = "import dsbo, sys; dsbo.compare; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_users_trial_that_fails_the_check_of_isolation_is_refused_and_tried_again():
    cheat = {"name": f"{PROBLEMS / 'algorithms.py'}:Bypassing", "params": {"leak": "mean"}}
    design = {"run": small(), "methods": {"cheat": cheat}, "seeds": [3], "figures": []}
    _, (trial,) = plan_comparison(design)
    Path("trials").mkdir()
    folder = TrialExecutor(Path("trials"))
    assert folder.run_trial(trial).startswith("refused")
    assert folder.read_outcome(trial).status == "refused"
    assert folder.needs_running(trial)
