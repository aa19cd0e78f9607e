import csv
from pathlib import Path

import pytest

from dsbo import InputError
from launcher.compare.runner import run_comparison
from launcher.compare.trial_planning import plan_comparison
from launcher.report.comparison_file import read_comparison_file
from launcher.report.comparison_winners import find_winners
from tests.support.builders import (
    NORTH,
    ROOT,
    sites,
    small,
    write,
)
from tests.support.outputs import (
    metrics_of,
)
from tests.support.pages import Report
from tests.support.processes import wait_until

HOSTILE = "<script>$\\frac{$</script>"


def design(**changes):
    write(Path(), small(rounds=60))
    methods = {
        "dsgda-gt": {"eta_x": 1, "eta_z": [0.001, 0.02]},
        f"={HOSTILE}": {"name": "d-soba", "eta_x": [0, 1, 2], "eta_y": [1e4, 1e5, 1e6]},
        "dsgda-fast": None,
    }
    content = {
        "run": "run.yaml",
        "methods": methods,
        "seeds": [0, 1],
        "figures": [],
        "target": {"metric": "val_loss", "value": 0.5},
    }
    return write(Path(), content | changes, "compare.yaml")


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.slow
def test_a_comparison_in_shards_is_fair_resumable_and_survives_divergence(capsys, monkeypatch):
    file = design()
    run_comparison(file, Path("out"), "2/2")
    assert not Path("out/results.csv").exists()
    for key, value in {"ID": 7, "MIN": 7, "COUNT": 2}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{key}", str(value))
    run_comparison(file, Path("out"), None)
    tuned, broken, automatic = rows("out/results.csv")
    assert [row["tried"] for row in (tuned, broken, automatic)] == ["2", "2", "1"]
    assert (broken["status"], broken["method"]) == ("diverged in 2 of 2", f"'={HOSTILE}")
    assert automatic["settings"] == "automatic: eta_x, eta_z"
    chosen = [row for row in rows("out/trials.csv") if row["settings"].startswith("eta_z=0.02")]
    histories = [metrics_of(Path("out", row["folder"])) for row in chosen]
    assert float(tuned["val_loss"]) == pytest.approx(sum(h[-1]["val_loss"] for h in histories) / 2)
    first = [
        next(line["round"] for line in history if line["val_loss"] <= 0.5) for history in histories
    ]
    assert float(tuned["round_to_target"]) == sum(first) / 2
    assert capsys.readouterr().out.count(", seed ") == 10
    run_comparison(file, Path("out"), "1/1")
    assert ", seed " not in capsys.readouterr().out
    report = Report("out")
    assert (HOSTILE in report.text, report.pictures) == (True, 2)
    assert report.text.partition("Trials that did not finish")[2].count("diverged in 2 of 2") == 2
    assert find_winners(read_comparison_file(Path("out")), "").text in report.text


@pytest.mark.parametrize(
    ("select", "scores", "winners", "start"),
    [
        ("val_loss", {"a": [0.61, 0.92, 0.31], "b": [0.6, 0.9, 0.3]}, ["b", "a"], "Tie: b"),
        ("val_loss", {"a": [0.61, 0.91, 0.31], "b": [0.6, 0.9, 0.3]}, ["b"], "Winner: b"),
        ("val_accuracy", {"a": [0.61, 0.91, 0.31], "b": [0.6, 0.9, 0.3]}, ["a"], "Winner: a"),
        ("val_loss", {"a": [0.60001] * 3, "b": [0.6] * 3}, ["b", "a"], "Tie: b"),
        ("val_loss", {"a": [0.6] * 3, "b": [0.1] * 2}, ["a"], "Only a"),
        ("val_loss", {"a": [], "b": [0.1]}, [], "No winner"),
    ],
)
def test_a_winner_is_ahead_seed_by_seed_and_finishes_every_seed(select, scores, winners, start):
    rows = [{"scenario": "", "method": name, "selecting_scores": scores[name]} for name in scores]
    outcome = find_winners({"design": {"select": select, "seeds": [0, 1, 2]}, "rows": rows}, "")
    assert outcome.winners == winners and outcome.text.startswith(start)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"select": "test_accuracy"}, "test rows may choose nothing"),
        ({"equal": "bytes_sent"}, "equal: give one cost and its amount"),
        (
            {"equal": {"bytes_sent": 2000}},
            "equal.bytes_sent: expected a number and one of the units",
        ),
        (
            {"equal": {"oracle_calls": 90}, "methods": {"dsgda-gt": {"rounds": 5}}},
            "methods.dsgda-gt.rounds: `equal` decides the rounds",
        ),
        ({"budget": 3}, "dsgda-gt: has 2 candidates, fewer than the budget"),
        (
            {"methods": {"d-soba": {"eta_x": 1}}},
            r"compare.yaml, line \d+: methods.d-soba: .*eta_y: missing",
        ),
    ],
)
def test_an_unfair_or_wrong_comparison_is_refused_before_it_runs(changes, message):
    with pytest.raises(InputError, match=message):
        plan_comparison(design(**changes))


@pytest.mark.parametrize(
    "file",
    [
        ROOT / "docs/examples/algorithm/compare.yaml",
        *sorted(ROOT.glob("configs/reproduction/*.yaml")),
    ],
    ids=lambda path: path.name,
)
def test_shipped_comparisons_are_valid(file):
    assert len({trial.name for trial in plan_comparison(file)[1]}) > 10


def test_trials_that_differ_only_in_files_or_speeds_are_not_confused():
    def names():
        return [trial.name for trial in plan_comparison(file)[1]]

    scenarios = {
        "plain": {},
        "other": {"topology.nodes.a.data": "b.csv"},
        "slow": {"topology.nodes.a.device": "phone"},
    }
    file = design(methods={"dsgda-fast": None}, seeds=[0], scenarios=scenarios)
    write(Path(), sites([NORTH, NORTH]))
    before = names()
    Path("b.csv").write_text(NORTH + "\n")
    assert len({*before, *names()}) == 6


def test_a_shard_joins_one_that_begins_while_it_looks_at_the_folder(monkeypatch):
    file, out = design(methods={"dsgda-fast": None}, seeds=[0]), Path("out")
    out.mkdir()
    (out / "thesis.tex").touch()
    with pytest.raises(InputError, match="out is not empty"):
        run_comparison(file, out, "2/2")
    (out / "thesis.tex").unlink()
    listing = Path.iterdir

    def after_the_other_shard(folder):
        (out / "trials").mkdir(exist_ok=True)
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", after_the_other_shard)
    assert run_comparison(file, out, "2/2") == []  # the only trial is the other shard's


def test_a_signal_ends_a_comparison_even_if_its_trial_finishes(spawn):
    file = design(
        methods={"dsgda-gt": {"rounds": 1500}},
        seeds=[0, 1, 2],
        scenarios={"": {"eval_every": 5000}},
    )
    process = spawn("compare", file, "--out", "out")
    wait_until(lambda: list(Path("out").glob("trials/*/metrics.jsonl")))
    process.terminate()
    assert process.wait() != 0
    assert not Path("out/results.csv").exists()
