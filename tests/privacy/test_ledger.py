"""What is spent, through crashes, resuming and changes of view."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from dsbo import InputError, RunError
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.ledger import PrivacyLedger, RowsFingerprint
from dsbo_node.summaries.disclosure import ReleaseKind
from tests.privacy.support import BUDGET, private, private_sites, statement, table
from tests.support.builders import addressed, write
from tests.support.outputs import card, log_of, result_bytes, summary_of, wait_for_round

ROWS = RowsFingerprint(train=1000, val=200, total=1200, digest="")


def only_the_keys(finished, folder):
    """A run that has not begun, but whose sites have the same secret keys."""
    for ledger in Path(finished).rglob("ledger.jsonl"):
        (copy := Path(folder, ledger.relative_to(finished))).parent.mkdir(parents=True)
        copy.write_text(ledger.read_text().partition("\n")[0] + "\n")
    shutil.copy(Path(finished, "run.json"), folder)


def steps_made(folder, site):
    return statement(folder, site)["releases"]["train"]["step"]["count"]


def test_two_runs_with_one_seed_differ(run):
    assert result_bytes(run(private()).path) != result_bytes(run(private()).path)


@pytest.mark.parametrize("method", ["dsgda-local", "dsgda-fast", "dsgda-gt"])
def test_rounds_that_are_repeated_give_the_same_bytes_for_free(run, method):
    settings = private(rounds=12, method=method, checkpoint_every=8, eval_every=3)
    first = run(settings, out="out")
    whole, spent = result_bytes("out"), first.summary["privacy"]
    ledger = Path("out/private/ledger.jsonl")
    lines = ledger.read_text()
    ledger.write_text(lines + '{"site": "node-0", "us')
    Path("out/private/checkpoint-12.safetensors").unlink()
    again = run(settings, out="out", resume=True)
    assert (result_bytes("out"), again.summary["privacy"], ledger.read_text()) == (
        whole,
        spent,
        lines,
    )


@pytest.mark.slow
def test_a_killed_node_gives_the_same_bytes_and_the_same_epsilon(run, spawn):
    settings = private(rounds=150, checkpoint_every=40, eval_every=10)
    unbroken = run(settings, "local")
    only_the_keys(unbroken.path, "out")
    launcher = spawn("run", write(Path(), settings), "--out", "out", "--resume")
    wait_for_round("out", 60)
    os.kill(card("out", "node-1")["pid"], signal.SIGKILL)
    assert launcher.wait() == 0
    assert log_of("out", "node-1").count("event=started") == 2
    assert result_bytes("out") == result_bytes(unbroken.path)
    assert summary_of("out")["privacy"] == unbroken.summary["privacy"]
    assert statement("out", "node-1") == statement(unbroken.path, "node-1")


@pytest.mark.slow
def test_rounds_that_a_change_of_view_undoes_are_charged_and_the_run_ends_early(spawn):
    settings = private(rounds=150, checkpoint_every=50, eval_every=10)
    settings |= {"absence": {"after": "1s"}, "max_restarts": 0}
    launcher = spawn("run", write(Path(), settings), "--out", "out")
    wait_for_round("out", 70)
    os.kill(card("out", "node-0")["pid"], signal.SIGKILL)
    assert launcher.wait() == 0
    summary = summary_of("out")
    assert (summary["status"], summary["reason"]) == ("finished", "the privacy budget is spent")
    assert summary["rounds"] < 150
    assert summary["privacy"] == settings["privacy"]
    assert 1490 < steps_made("out", "node-1") <= 1507
    assert "test_accuracy" in summary["metrics"]


def test_an_absent_device_spends_nothing(run):
    nodes = {"a": {"away": {"from": 2, "to": 4}}, "b": {}, "c": {}}
    result = run(private(topology={"kind": "ring", "nodes": nodes}, compression="8-bit"))
    assert result.summary["rounds"] == 6
    assert steps_made(result.path, "b") - steps_made(result.path, "a") == 30


def test_an_extended_run_stops_rather_than_overspend(run, capsys):
    run(private(), out="out")
    result = run(private(rounds=50), out="out", resume=True)
    assert (result.summary["rounds"], result.summary["reason"]) == (
        6,
        "the privacy budget is spent",
    )
    assert "lasts only until round 6" in capsys.readouterr().err
    assert 3.8 < result.summary["privacy"]["epsilon"] <= 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: None, "lost all or part of its privacy ledger"),
        (lambda lines: lines[:-20], "lost all or part of its privacy ledger"),
        (lambda lines: [*lines[:9], "?\n", *lines[9:]], "what was spent is unknown"),
    ],
)
def test_a_run_does_not_go_on_without_its_whole_ledger(run, damage, message):
    run(private(), out="out")
    ledger = Path("out/private/ledger.jsonl")
    lines = damage(ledger.read_text().splitlines(keepends=True))
    ledger.write_text("".join(lines)) if lines else ledger.unlink()
    with pytest.raises(InputError, match=message):
        run(private(), out="out", resume=True)


def test_a_site_may_be_stricter_but_not_change_its_mind(run):
    def settings(epsilon):
        return private(
            topology={"kind": "path", "nodes": {"a": {"privacy": {"epsilon": epsilon}}, "b": {}}}
        )

    result = run(settings(1), out="out")
    strict, usual = (statement("out", site)["spent"]["epsilon"] for site in "ab")
    assert 0.9 < strict <= 1
    assert 3.8 < usual == result.summary["privacy"]["epsilon"] <= 4
    with pytest.raises(InputError, match="the privacy budget of a has changed"):
        run(settings(2), out="out", resume=True)
    with pytest.raises(InputError, match="a site can only be stricter"):
        run(settings(5))


@pytest.mark.usefixtures("known_key")
def test_noise_is_never_reused_after_the_sites_agree_otherwise(run):
    """Only the other site's labels change, and with them the class weights at this one."""

    def digests(other):
        shutil.rmtree("out", ignore_errors=True)
        settings = private_sites([table(0), other], levels={"state": ["fine", "worn"]})
        settings["privacy"] = BUDGET | {"ranges": {"year": [1980, 2020], "load": [0, 20000]}}
        settings["data"]["levels"]["hall"] = ["east", "middle", "west"]
        run(settings, out="out")
        lines = map(json.loads, Path("out/private/ledger.jsonl").read_text().splitlines())
        return [line["digest"] for line in lines if line.get("site") == "a" and "digest" in line]

    first, again, changed = map(digests, (table(1), table(1), table(1, flipped=True)))
    assert first == again
    assert set(first) & set(changed) == {first[0]}  # its own class counts, which came before


def test_counts_of_other_columns_are_another_release():
    """Or the same noise at two scales would cancel."""
    settings = Plan.read(private_sites([table(0), table(1)])).run
    budget, counts = PrivacyBudget(PrivacyLedger(None), settings, {}, "a", ROWS), np.array([70, 90])
    first = budget.release_counts(ReleaseKind.LEVELS, counts, ["hall"])
    budget.record_dependencies("a schema")
    assert (budget.release_counts(ReleaseKind.LEVELS, counts, ["hall"]) == first).all()
    with pytest.raises(RunError, match="no privacy budget left"):
        budget.release_counts(ReleaseKind.LEVELS, counts, ["hall", "note"])


def test_a_table_is_repeated_for_free_from_a_checkpoint_or_the_start(run):
    settings = private_sites([table(0), table(1)]) | {"checkpoint_every": 2}
    run(settings, out="out")
    whole, lines = result_bytes("out"), Path("out/private/ledger.jsonl").read_text()
    only_the_keys("out", "unbegun")
    Path("unbegun/private/ledger.jsonl").write_text(lines)
    Path("out/private/checkpoint-3.safetensors").unlink()
    for folder in ("out", "unbegun"):
        run(settings, out=folder, resume=True)
        assert result_bytes(folder) == whole
        assert Path(folder, "private/ledger.jsonl").read_text() == lines


def back_to_before_the_first_checkpoint(folder):
    """As if the nodes had been killed then. The ledgers have what was sent."""
    for pattern in ("checkpoint-*", "committed.json", "finished.json", "result.*", "summary.json"):
        for path in Path(folder).rglob(pattern):
            path.unlink()


@pytest.mark.parametrize("change", ["settings", "rows"])
def test_the_ledger_refuses_other_settings_or_rows_before_any_release(run, change):
    """The stored settings are edited too, so that only the ledger can tell."""
    settings = private_sites([table(0), table(1)])
    run(settings, out="out")
    back_to_before_the_first_checkpoint("out")
    ledger = Path("out/private/ledger.jsonl").read_text()
    if change == "settings":
        settings["problem"]["params"] = {"class_weights": {"worn": 3}}
        shutil.copy(run(settings).path / "run.json", "out")
    else:
        Path("b.csv").write_text(table(1).replace(",0,", ",7,", 1))
    cause = {"settings": "class_weights.worn is unset in the ledger", "rows": "the rows of b, or"}
    with pytest.raises(InputError, match=cause[change]):
        run(settings, out="out", resume=True)
    assert Path("out/private/ledger.jsonl").read_text() == ledger


@pytest.mark.slow
def test_a_ledger_binds_a_hand_started_node_to_its_settings(spawn):
    def start(settings):
        file = write(Path(), settings | {"topology": topology, "report": False})
        nodes = [spawn("node", file, "--name", name, "--out", name) for name in "ab"]
        return [(node.communicate()[1], node.returncode) for node in nodes]

    topology = addressed("ab")
    assert [code for _, code in start(private())] == [0, 0]
    back_to_before_the_first_checkpoint(".")
    weighted = {"name": "l2-tuning", "params": {"class_weights": {"+1": 3}}}
    for message, code in start(private(problem=weighted)):
        assert code == 2
        assert "class_weights" in message


@pytest.mark.parametrize(
    "other",
    [
        {"settings": {"problem.params.class_weights": "balanced"}},
        {"rows": RowsFingerprint(train=1000, val=200, total=1200, digest="other")},
        {"version": 3},
    ],
)
@pytest.mark.usefixtures("known_key")
def test_the_settings_the_rows_and_the_mechanism_are_in_every_key(other, monkeypatch):
    def noise(settings=None, rows=ROWS, version=2):
        monkeypatch.setattr("dsbo_node.privacy.budget.MECHANISM_VERSION", version)
        budget = PrivacyBudget(PrivacyLedger(None), run, settings or {}, "a", rows)
        return budget.release_counts(ReleaseKind.LEVELS, np.zeros(1), ["hall"])[0]

    run = Plan.read(private_sites([table(0), table(1)])).run
    assert noise() == noise() != noise(**other)


@pytest.mark.slow
def test_a_site_from_an_older_backup_cannot_spend_again(run):
    nodes = {"a": {}, "b": {}, "c": {"away": {"from": 7, "to": 8}}}
    settings = private(topology={"kind": "complete", "nodes": nodes}, rounds=10, eval_every=1)
    settings |= {"checkpoint_every": 2}
    run(settings, "local", out="out")
    for checkpoint in Path("out").rglob("checkpoint-10.*"):
        checkpoint.unlink()
    for checkpoint in Path("out/nodes/c").rglob("checkpoint-*"):
        checkpoint.unlink()
    ledger = Path("out/nodes/c/private/ledger.jsonl")
    ledger.write_text("".join(ledger.read_text().splitlines(keepends=True)[:30]))
    with pytest.raises(InputError, match="c has lost all or part of its privacy ledger"):
        run(settings, "local", out="out", resume=True)
