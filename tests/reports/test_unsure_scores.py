"""A page leads with no score that noise or a failure has made meaningless."""

import json

from dsbo_node.planning.plan import Plan
from launcher.report.writer import write_reports
from launcher.results.summary_text import describe_result
from tests.privacy.support import private
from tests.support.pages import Report
from tests.support.tables import rows_of, two_sites


def test_an_auc_is_shown_with_its_error_and_interval(run):
    result = run(two_sites(*rows_of(600, signal=0.5), rounds=5))
    found = result.summary["metrics"]
    text = describe_result(result, Plan.read(result.path / "run.json"))
    (line,) = (line for line in text.splitlines() if " auc " in line.lower())
    assert f"± {found['holdout_auc_se']:.2g}" in line
    assert f"{found['holdout_auc_low']:.3f} to {found['holdout_auc_high']:.3f}" in line


def test_a_score_that_is_mostly_noise_is_not_quoted(run):
    result = run(private(2, 4))
    summary = result.summary
    summary["metrics"] |= {"test_accuracy": 0.931, "test_accuracy_se": 0.1166}
    for status in ("finished", "failed"):
        (result.path / "summary.json").write_text(json.dumps(summary | {"status": status}))
        write_reports(result.path)
        text = Report(result.path).text
        assert " recall " not in text.partition("Diagnostics")[0]
        assert "93.1" not in text and "hidden by noise (anywhere from 70% to 100%)" in text
    assert "The run failed" in text and "Its accuracy is" not in text
