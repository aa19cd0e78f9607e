"""The terminal and the top of a page speak of the user's task. The method is under diagnostics."""

import re

import pytest

import dsbo
from launcher.results.headline import judge_leading_score
from launcher.results.score_text import describe_scores
from tests.support.builders import NORTH, SOUTH, sites, small
from tests.support.pages import page_of

OPTIMISERS_WORDS = re.compile(r"\b(x|α|η|alpha|eta_\w|agents?|disagreement|hypergradient|dsgda)\b")
CLASSIFIER = {
    "test_rows": 400,
    "test_accuracy_se": 0.01,
    "test_trivial_accuracy": 0.9,
    "test_balanced_accuracy": 0.5,
    "test_balanced_accuracy_se": 0.02,
    "test_trivial_balanced_accuracy": 0.5,
}


def run_aloud(settings, capsys):
    result = dsbo.run(settings, backend="sim", out="out", overrides={"report": False})
    return result, capsys.readouterr().out


def test_a_tables_run_is_told_without_the_optimisers_words(capsys):
    result, printed = run_aloud(sites([NORTH, SOUTH], rounds=40), capsys)
    top, diagnostics, next_steps = re.split(r"\nDiagnostics:\n|\nNext:\n", printed)
    page_top, page_diagnostics = page_of(result.path).text.split(" Diagnostics ")
    accuracy = result.summary["metrics"]["holdout_accuracy"]
    for text in (" ".join(top.split()), page_top.partition("What left each site")[0]):
        assert OPTIMISERS_WORDS.findall(text + next_steps) == []
        assert "model of 'state', at 2 sites" in text and f"Its accuracy is {accuracy:.1%}" in text
    for text in (diagnostics, page_diagnostics):
        assert "dsgda-fast on l2-tuning" in text and "alpha " in text
    assert "dsbo predict out NEW.csv" in next_steps


def test_the_papers_figures_are_under_diagnostics(capsys):
    result, printed = run_aloud(small(true_hypergradient=True), capsys)
    lines = printed.partition("Diagnostics:")[2].splitlines()
    shown = dict(re.split(r"\s\s+", line.strip()) for line in lines if line.startswith("  "))
    assert shown["last steps"] == "alpha 20, eta_x 0.05, eta_y 0.001, eta_z 0.025"
    for name in ("train_loss", "val_loss", "consensus_error", "true_hypergradient_norm"):
        value = float(shown[name.replace("_", " ")].split()[0])
        assert value == pytest.approx(result.metrics[-1][name], rel=0.01)


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        (CLASSIFIER | {"test_accuracy": 0.93}, "is clearly better than always answering the"),
        (CLASSIFIER | {"test_accuracy": 0.91}, "is not clearly better than always answering"),
        (CLASSIFIER | {"test_accuracy": 0.8}, "is worse than always answering"),
        (
            CLASSIFIER | {"test_accuracy": 0.9, "test_auc": 0.8, "test_auc_se": 0.03},
            "But it ranks the rows better than chance, with an AUC of 0.80",
        ),
        (
            {"test_r2": 0.5, "test_r2_se": 0.06},
            "Its R² is 0.500 (likely 0.38 to 0.62) on test rows",
        ),
        ({"test_r2": 0.5, "test_r2_se": 0.01, "test_mae": 34860.0}, "is off by 34,900."),
        ({"val_r2": 0.5, "val_r2_se": 0.01}, "which it has learned from and which flatter it"),
        (
            {"test_deviance_explained": 0.005, "test_deviance_explained_se": 0.001},
            "not clearly better than giving all rows the same rate",
        ),
        (
            {"test_concordance": 0.7, "test_concordance_se": 0.02, "test_trivial_concordance": 0.5},
            "which gets 0.500. Of two rows, it tells which has the event sooner 70% of the time.",
        ),
    ],
)
def test_the_headline_claims_only_what_the_scores_show(metrics, expected):
    assert expected in judge_leading_score(metrics)


@pytest.mark.parametrize(("local", "is_shown"), [(0.9, False), (0.99, True)])
def test_the_sites_own_models_are_scored_where_their_mean_does_not_speak_for_them(local, is_shown):
    lines = dict(describe_scores({"test_accuracy": 0.9, "local_test_accuracy": local}, None))
    assert (lines.get("own models") == f"test accuracy {local:.2%}") == is_shown
