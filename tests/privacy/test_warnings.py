"""Drives every warning on marked tables, and checks who gets to read it."""

import ast
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

import dsbo
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.encoding import encode_summary
from launcher.report.html_renderer import write_page
from launcher.report.report_inputs import ReportInputs
from launcher.report.run_page import build_run_page
from launcher.sim.transport import SimTransport
from launcher.terminal.console import Console
from tests.privacy.test_shared_files import proxy, require_unmarked_frames  # noqa: F401 (a fixture)
from tests.support.builders import ROOT, sites
from tests.support.markers import (
    MARKER,
    WILD_CELL,
    is_marked,
    marked_problem,
    marked_sites,
    marked_table,
    require_nothing_shared,
)
from tests.support.outputs import card, summary_of
from tests.support.pages import Report

CASES = []
PLAIN, PRIVATE = False, True


def drives(*modes, shared="", own="", passing="", is_slow=False):
    """Declare a case, with the kinds that it gives by who may read them afterwards.

    All sites read the `shared` ones, and one site the `own` ones. `passing` ones are not stored.
    """
    audiences = {"shared": shared, "own": own, "passing": passing}
    expected = {kind: who for who, kinds in audiences.items() for kind in kinds.split()}

    def declare(case):
        for is_private in modes:
            name = f"{case.__name__}-{'private' if is_private else 'plain'}"
            marks = [pytest.mark.slow] if is_slow or is_private else []
            CASES.append(pytest.param(case, is_private, expected, id=name, marks=marks))
        return case

    return declare


@drives(
    PLAIN,
    shared="empty_columns identifier_columns doubtful_classes no_trusted_rows",
    own="rare_levels",
)
def odd_tables(run, is_private):
    tables = [
        marked_table(
            seed, classes=classes, nothing=lambda n: "", row_id=str, load=lambda n: f"{n % 9}"
        )
        for seed, classes in enumerate([("fine", "worn"), ("good", "worn")])
    ]
    settings = marked_sites(tables, trusted=None, ignore=["owner", "checked"])
    run(settings | {"problem": {"name": "label-correction"}})


@drives(PRIVATE, shared="hidden_scales hidden_levels noisy_stop_metric no_trusted_rows")
def columns_that_noise_hides(run, is_private):
    more = {"flat": lambda n: "3", "shelf": lambda n: f"shelf {n % 50}" if n < 200 else ""}
    tables = [marked_table(seed, rows=1500, **more) for seed in (0, 1)]
    settings = marked_sites(tables, is_private, trusted=None, ignore=["owner", "checked"])
    settings |= {"problem": {"name": "label-correction"}, "eval_every": 1}
    run(settings | {"stop": {"metric": "val_auc", "patience": 9}}, **{"privacy.epsilon": 3})


@drives(PLAIN, own="few_filled_cells few_validation_rows")
def few_rows_at_one_site(run, is_private):
    few = {"age": lambda n: f"{n}" if n < 4 else "", "checked": lambda n: str(int(n in (5, 6, 7)))}
    run(marked_sites([marked_table(0), marked_table(1, **few)]))


@drives(PLAIN, PRIVATE, own="how_a_file_was_read")
def title_and_footnote(run, is_private):
    titled = f"Pumps of the south\n{marked_table(1)}\nChecked by the night shift\n"
    run(marked_sites([marked_table(0), titled], is_private))


@drives(PLAIN, own="partly_trusted_groups")
def a_pump_with_one_checked_row_of_two(run, is_private):
    repeated = marked_table(1, pump=lambda n: f"{MARKER}-1-{max(n, 1)}", load=lambda n: f"{n % 9}")
    run(marked_sites([marked_table(0, load=lambda n: f"{n % 9}"), repeated]))


@drives(PLAIN, own="rare_indices")
def libsvm_files(run, is_private):
    def rows(seed):
        lines = (f"{n % 2} 1:{n + seed / 2} 2:{n % 2 + 1}\n" for n in range(100))
        return "".join(lines) + f"1 1:0.{seed}1 7:{WILD_CELL}\n"

    run(sites([rows(0), rows(1)], suffix=".svm", rounds=2, id=None, target="y"))


@drives(PLAIN, own="worse_than_chance wild_cells")
@drives(PRIVATE, own="worse_than_chance")
def reversed_labels(run, is_private):
    tables = [marked_table(0, rows=1200), marked_table(1, classes=("worn", "fine"))]
    run(marked_sites(tables, is_private))


@drives(
    PLAIN,
    PRIVATE,
    shared="rounds_repeated evaluations_lost store_failed",
    own="damaged_checkpoint other_numerics",
    passing="newer_result_kept",
)
def damaged_folder(run, is_private):
    settings = marked_sites(is_private=is_private) | {"problem": marked_problem("Signalling")}
    run(settings)
    Path("out/private/checkpoint-4.safetensors").write_bytes(b"torn")
    Path("signal-SIGINT").touch()
    with pytest.raises(KeyboardInterrupt):
        run(settings)
    Path("out/metrics.jsonl").unlink()
    Path("out/tensorboard").write_text("in the way")
    run(settings | {"threads": 2, "log_to": "tensorboard"})


@drives(PRIVATE, shared="budget_ends_early")
def extended_run(run, is_private):
    run(marked_sites(is_private=is_private))
    run(marked_sites(is_private=is_private, rounds=50))


@drives(PLAIN, shared="other_held_out_rows", own="unseen_levels local_variable_reset")
def other_rows_than_the_earlier_runs(run, is_private):
    problem = {"problem": {"name": "data-cleaning"}}
    run(marked_sites(holdout_fraction=0) | problem)
    Path("out").rename("earlier")
    tables = [marked_table(0), marked_table(1, rows=500)]
    run(marked_sites(tables) | problem | {"init_from": "earlier"})


@drives(PLAIN, shared="undefined_metric", own="no_vmap no_true_hypergradient")
def odd_problem(run, is_private):
    run(marked_sites(rounds=2) | {"problem": marked_problem("Odd"), "true_hypergradient": True})


@drives(PLAIN, shared="batch_norm_pinned")
def skewed_batch_norm(run, is_private):
    tables = [marked_table(0), marked_table(1, age=lambda n: f"{9 + n % 2}")]
    run(marked_sites(tables, rounds=1) | {"problem": marked_problem("Normalised")})


@drives(PLAIN, shared="baseline_failed")
def failing_baseline(run, is_private):
    run(marked_sites() | {"problem": marked_problem("FailingWhenFrozen")}, baselines=True)


@drives(PLAIN, PRIVATE, shared="always_away")
def nobody_comes(run, is_private):
    devices = {"preset": "phone", "available": {"share": 0}}
    run(marked_sites(is_private=is_private), **{"topology.devices": devices})


@drives(PLAIN, PRIVATE, shared="empty_rounds")
def all_are_away_for_a_round(run, is_private):
    away = {f"topology.nodes.{name}.away": {"from": 2, "to": 2} for name in "ab"}
    run(marked_sites(is_private=is_private), **away)


@drives(PLAIN, PRIVATE, shared="no_better_than_trivial")
def coin_flips(run, is_private):
    tables = [marked_table(seed, signal=0) for seed in (0, 1)]
    run(marked_sites(tables, is_private))


@drives(PLAIN, shared="stalled")
def tiny_steps(run, is_private):
    run(marked_sites(), **{"algorithm.eta_z": 1e-9})


@drives(PLAIN, shared="far_from_converged")
def few_rounds(run, is_private):
    run(marked_sites() | {"algorithm": {"name": "dsgda-fast", "rounds": 6}})


def overfitting(signal):
    noise = {f"noise{k}": lambda n, k=k: f"{hash((n, k, 0.5)) % 997}" for k in range(30)}
    tables = [marked_table(seed, signal=signal, **noise) for seed in (0, 1)]
    algorithm = {"name": "dsgda-fast", "rounds": 100}
    changes = {"problem": {"name": "hyper-representation"}, "algorithm": algorithm}
    return marked_sites(tables) | changes | {"eval_every": 10, "checkpoint_every": 100}


@drives(PLAIN, shared="overfitted_validation", is_slow=True)
def unguarded_overfitting(run, is_private):
    changes = {"data.trusted": None, "data.ignore": ["owner", "checked"], "algorithm.rounds": 300}
    run(overfitting(signal=0) | {"guard": False}, **changes)


@drives(PLAIN, shared="x_held_back", is_slow=True)
def guarded_overfitting(run, is_private):
    run(overfitting(signal=1), **{"data.holdout_fraction": 0.6})


@drives(PLAIN, shared="fitted_rows_scored", own="unusable_cells")
def evaluation_on_training_rows(run, is_private):
    settings = marked_sites()
    run(settings)
    Path("out").rename("model")
    for node in settings["topology"]["nodes"].values():
        node["data"] = {"test": node["data"]}
    dsbo.evaluate(settings, "model", backend="sim", out="out", quiet=True)


@pytest.fixture
def given(monkeypatch):
    """The warnings that a run has shown in the terminal."""
    given, show = [], Console.warn

    def record(console, warning, full_text=None):
        given.append(warning)
        show(console, warning, full_text)

    monkeypatch.setattr(Console, "warn", record)
    return given


def require_audiences(given, expected):
    assert all(isinstance(warning, RunWarning) for warning in given)
    assert expected.keys() <= {warning.kind.value for warning in given}
    folder = RunFolder(Path("out"))
    inputs = ReportInputs.read(folder)
    write_page(build_run_page(inputs), folder.path)
    tops = {None: Report("out").text.partition("What was learned")[0]}
    for site in "ab":
        write_page(build_run_page(inputs, site), folder.node(site).private)
        tops[site] = Report(folder.node(site).private).text.partition("What was learned")[0]
    own = []
    for warning in (each for each in given if each.kind.value in expected):
        readers = {site for site, top in tops.items() if " ".join(warning.message.split()) in top}
        if expected[warning.kind] == "shared":
            assert warning.message in summary_of("out")["warnings"] and readers == tops.keys()
        elif expected[warning.kind] == "own":
            concerned = {each.site for each in given if each.message == warning.message}
            assert readers == ({"a", "b"} if None in concerned else concerned)
            own.append(warning.message[-40:])
        else:
            assert not readers
    require_nothing_shared("out", more=own)


@pytest.mark.parametrize(("case", "is_private", "expected"), CASES)
def test_a_warning_reaches_only_those_whom_it_concerns(
    run, given, monkeypatch, case, is_private, expected
):
    sent, merge = [], SimTransport.merge  # the documents that real nodes would put into frames

    def recorded(transport, summary):
        sent.append(encode_summary(summary))
        return merge(transport, summary)

    def run_in_out(settings, baselines=False, **overrides):
        run(settings, out="out", resume=True, baselines=baselines, overrides=overrides)

    monkeypatch.setattr(SimTransport, "merge", recorded)
    case(run_in_out, is_private)
    require_audiences(given, expected)
    own = [warning.message[-40:] for warning in given if not warning.is_shared]
    assert sent
    assert [document for document in sent if is_marked(document, own)] == []


ON_NODES = {"node_lost": "shared", "waiting": "passing"}


@pytest.mark.slow
@pytest.mark.parametrize("is_private", [PLAIN, PRIVATE], ids=["plain", "private"])
def test_so_do_the_warnings_of_a_launcher(run, given, proxy, monkeypatch, is_private):  # noqa: F811
    record, frozen = Console.warn, []

    def freeze_b(metrics):
        if not frozen:
            frozen.append(card("out", "b")["pid"])
            os.kill(frozen[0], signal.SIGSTOP)

    def kill_b_once_it_is_missed(console, warning, full_text=None):
        record(console, warning, full_text)
        if warning.kind == WarningKind.WAITING and len(frozen) == 1:
            frozen.append(os.kill(frozen[0], signal.SIGKILL))

    monkeypatch.setattr(Console, "warn", kill_b_once_it_is_missed)
    settings = marked_sites(is_private=is_private, rounds=12)
    settings["topology"]["nodes"]["b"] |= proxy.node
    settings |= {"absence": {"after": "2s"}, "max_lead": 1}
    run(settings, "local", out="out", callback=freeze_b)
    require_audiences(given, ON_NODES)
    require_unmarked_frames(proxy)


def test_every_kind_of_warning_is_driven():
    driven = {kind for case in CASES for kind in case.values[2]} | ON_NODES.keys()
    assert driven == {kind.value for kind in WarningKind}


# These commands write no run directory, and so only their user reads their warnings.
WITHOUT_A_RUN = ("launcher/checks/", "launcher/commands/", "launcher/prediction/")
ALSO_IN_EVALUATIONS = "launcher/prediction/input_findings.py"
# How many calls in these files give a bare text.
ELSEWHERE = {
    "launcher/compare/runner.py": 1,  # a comparison's page has them
    "launcher/baselines/sites_alone.py": 3,  # a site's page has a section on its training alone
    "launcher/sinks/metrics_logging.py": 1,  # the launcher gives this one its kind
    "launcher/terminal/console.py": 2,  # it prints the others, and says that there is no report
}


def calls_in_runs():
    for package in ("dsbo", "dsbo_node", "launcher"):
        for path in (ROOT / package).rglob("*.py"):
            name = path.relative_to(ROOT).as_posix()
            if name == ALSO_IN_EVALUATIONS or not name.startswith(WITHOUT_A_RUN):
                for node in ast.walk(ast.parse(path.read_text())):
                    if isinstance(node, ast.Call) and node.args:
                        yield name, ast.unparse(node.func).rpartition(".")[2], node.args[0]


def test_every_warning_of_a_run_has_a_kind_of_its_own():
    kinds, bare_texts = Counter(), Counter()
    for file, function, first in calls_in_runs():
        if function == "RunWarning" and file != "dsbo_node/run_directory/warning_log.py":
            kinds[ast.unparse(first)] += 1
        elif function.lstrip("_") == "warn":
            is_typed = ast.unparse(first).startswith(("RunWarning(", "warning"))
            if not is_typed or file in ELSEWHERE:
                bare_texts[file] += 1
    assert kinds == {f"WarningKind.{kind.name}": 1 for kind in WarningKind}
    assert bare_texts == ELSEWHERE
