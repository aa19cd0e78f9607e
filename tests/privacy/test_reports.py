"""Every report states what the ledger holds, and claims no more than the guarantee."""

import html
import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, get_epsilon_gaussian
from dp_accounting.pld import PLDAccountant

from dsbo import DsboError
from launcher.report.writer import write_reports
from tests.privacy.support import BUDGET, own, private, private_sites, statement, table


def epsilon_in_ledger(path, site):
    """From the file's lines alone, without dsbo's accounting."""
    lines = [json.loads(line) for line in Path(path).read_text().splitlines()]
    lines = [line for line in lines if line.get("site") == site]
    made, found = Counter(line.get("use") for line in lines), []
    for planned in lines[0]["terms"]["schedule"].values():
        accountant = PLDAccountant(value_discretization_interval=1e-3)
        for use, each in planned.items():
            noise, _, rate = each.values() if isinstance(each, dict) else each
            if made[use]:
                accountant.compose(PoissonSampledDpEvent(rate, GaussianDpEvent(noise)), made[use])
        found.append(accountant.get_epsilon(0.9e-5))
    return max(found)


def stated(page):
    text = Path(page).read_text()
    return [float(each) for each in re.findall(r"(?:at most|has spent) ε = ([\d.]+\d)", text)]


@pytest.mark.parametrize("backend", ["sim", pytest.param("local", marks=pytest.mark.slow)])
def test_reports_have_the_ledgers_epsilon_after_a_stop_a_resume_and_a_failure(
    run, backend, monkeypatch
):
    settings = private(2, 40, problem=own("Breaking"), eval_every=2, checkpoint_every=4)
    folder = "out/private" if backend == "sim" else "out/nodes/node-0/private"
    pages, figures = ["out/report.html", "out/nodes/node-0/private/report.html"], []

    def check():
        for page in filter(Path.exists, map(Path, pages)):
            pytest.fail(f"{page} is left over from before, with less than has been spent since")
        write_reports(Path("out"))
        figures.append(spent := epsilon_in_ledger(f"{folder}/ledger.jsonl", "node-0"))
        shared, own_page = map(stated, pages)
        assert own_page[-1] == pytest.approx(spent, rel=0.005)
        # Another real node may have got a step further before the failure.
        assert own_page[0] == shared[0] == pytest.approx(spent, rel=0.02)
        assert shared[0] >= own_page[-1]

    run(settings | {"stop": {"metric": "val_loss", "target": 5}}, backend, out="out")
    check()
    monkeypatch.setenv("BREAK_AFTER", "600")
    with pytest.raises(DsboError):
        run(settings, backend, out="out", resume=True)
    check()
    monkeypatch.delenv("BREAK_AFTER")
    result = run(settings, backend, out="out", resume=True)
    check()
    assert result.summary["privacy"]["epsilon"] == pytest.approx(figures[-1], rel=0.005)
    assert 0 < figures[0] < figures[1] < figures[2] <= 4.01


def test_the_summary_gives_epsilon_for_an_exchanged_row(run):
    """Without sampling, all releases are one Gaussian, and an exchange doubles its sensitivity."""
    result = run(private(2), overrides={"algorithm.batch_size": "full"})
    expected = max(
        get_epsilon_gaussian(
            0.5 / math.sqrt(sum(m["count"] / m["noise"] ** 2 for m in split.values())), 0.9e-5
        )
        for split in statement(result.path, "node-0")["releases"].values()
    )
    assert result.summary["privacy"]["epsilon_exchanged"] == pytest.approx(expected, rel=0.005)
    assert expected > 2 * result.summary["privacy"]["epsilon"]


def test_a_report_marks_what_is_public_and_lists_only_what_was_sent(run):
    def listed(settings):
        page = html.unescape(write_reports(run(settings).path)[0].read_text())
        section = page.partition("What left each site</h2>")[2].partition("<h2")[0]
        parts = section.split("Public, and not protected")
        return [set(re.findall(r"<(?:dt|th)[^>]*>([a-z ]+)</", part)) for part in parts]

    measured = private_sites([table(0), table(1)])
    protected, public = listed(measured)
    assert protected == {"levels", "moments", "class counts", "step sizes", "variables", "scores"}
    assert public - {"warnings"} == {"settings", "row counts", "columns", "progress"}

    declared = private_sites([table(0), table(1)], levels={"hall": ["east", "middle", "west"]})
    declared["privacy"] = BUDGET | {"ranges": {"year": [1980, 2020], "load": [0, 20000]}}
    assert listed(declared)[0] == protected - {"levels", "moments"}


def test_a_simulation_writes_no_exact_score_into_a_shared_file(run):
    assert "own_accuracy" in (run(private(privacy=None)).path / "devices.csv").read_text()
    assert "own_accuracy" not in (run(private()).path / "devices.csv").read_text()
