"""`secure_aggregation` trains as the simulator says, with all that it covers."""

import os
import signal
from pathlib import Path

import pytest
import torch
import yaml

from dsbo import InputError
from dsbo_node.planning.plan import Plan
from tests.masking.support import draw_rows, secure_sites, write_rows
from tests.support.builders import LOPSIDED, network, small, write
from tests.support.outputs import card, log_of, metrics_of, result_bytes, summary_of, wait_for_round
from tests.support.processes import cli, wait_until

LOCAL = {"name": "dsgda-local", "rounds": 6, "batch_size": 16}
SECURE = {"algorithm": LOCAL, "secure_aggregation": True}
PACED = {"devices": {"step": "3ms"}}


def with_problem(name, **params):
    return small(4, problem={"name": name, "params": params}) | SECURE


def with_planned_absence():
    settings = secure_sites((300, 200, 250, 100), rounds=12)
    settings["topology"]["nodes"]["a"]["away"] = {"from": 4, "to": 8}
    return settings


CASES = {
    "auto": lambda: secure_sites(
        problem={"name": "l2-tuning", "params": {"model": "auto", "site_effects": True}}
    ),
    "mlp on a ring": lambda: with_problem("l2-tuning", model="mlp", widths=[8]),
    "label-correction": lambda: with_problem("label-correction"),
    "source-weighting": lambda: with_problem("source-weighting"),
    "data-cleaning": lambda: with_problem("data-cleaning"),
    "hyper-representation": lambda: with_problem("hyper-representation", widths=[8]),
    "batch norm": lambda: network() | SECURE,
    "a site without weight": lambda: secure_sites((300, 200, 250, 100), weighting={"a": 0}),
    "planned absence": with_planned_absence,
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_real_nodes_give_the_simulators_result(run, case):
    settings = CASES[case]() | {"dtype": "float64"}
    simulated, real = run(settings), run(settings, "local")
    assert any(values.any() for values in real.model.values())
    torch.testing.assert_close(
        (real.x, real.model), (simulated.x, simulated.model), rtol=1e-6, atol=1e-8
    )
    scores = {k: v for k, v in simulated.summary["metrics"].items() if k.endswith("_loss")}
    assert {name: real.summary["metrics"][name] for name in scores} == pytest.approx(scores)


@pytest.mark.slow
def test_a_large_float32_model_differs_from_the_simulators_only_by_rounding(run):
    settings = with_problem("l2-tuning", model="mlp", widths=[600])
    torch.testing.assert_close(
        run(settings, "local").model, run(settings).model, rtol=1e-3, atol=1e-4
    )


def test_the_mean_of_all_learns_as_well_as_gossip(run):
    settings = secure_sites((600, 400, 500, 300), rounds=30)
    settings["topology"]["kind"] = "ring"
    secure, plain = (
        run(settings | {"secure_aggregation": each}).summary["metrics"] for each in (True, False)
    )
    assert secure["holdout_loss"] == pytest.approx(plain["holdout_loss"], rel=0.01)
    assert secure["consensus_error"] < 1e-6 < plain["consensus_error"]


@pytest.mark.slow
def test_a_private_run_learns_within_its_budget(run):
    privacy = {"epsilon": 8, "ranges": {"age": [20, 90], "dose": [1, 9]}}
    summary = run(secure_sites((3000,) * 3, rounds=12, privacy=privacy), "local").summary
    assert summary["privacy"]["epsilon"] <= 8
    assert summary["metrics"]["holdout_accuracy"] > 0.65


@pytest.mark.slow
def test_a_kill_and_a_stop_leave_the_bytes_unchanged(run, spawn, tmp_path):
    sizes = (300, 200, 250, 100)
    settings = secure_sites(sizes, 60, "additive", checkpoint_every=10, weighting={"a": 0})
    settings["topology"] |= PACED
    file = write(tmp_path, settings | {"eval_every": 5})
    launcher = spawn("run", file, "--out", "out")
    wait_for_round("out", 15)
    os.kill(card("out", "b")["pid"], signal.SIGKILL)
    wait_for_round("out", 25)
    launcher.send_signal(signal.SIGINT)
    launcher.wait()
    assert summary_of("out")["status"] == "stopped"
    assert cli("run", file, "--out", "out", "--resume").returncode == 0
    assert result_bytes("out") == result_bytes(run(file, "local").path)


@pytest.mark.slow
@pytest.mark.parametrize("names", ["abc", "abcd"])
def test_three_sites_go_on_without_a_fourth_but_two_wait(spawn, tmp_path, names):
    settings = secure_sites((200,) * len(names), 120, eval_every=5, checkpoint_every=5)
    settings["topology"] |= PACED
    file = write(tmp_path, settings | {"absence": {"after": "1s"}})
    nodes = {name: spawn("node", file, "--name", name, "--out", "out") for name in names}
    own = Path("out/nodes/a")
    wait_for_round(own, 10)
    nodes["c"].kill()
    if len(names) == 3:
        wait_until(lambda: "secure_aggregation needs 3 sites" in log_of("out", "a"))
    else:
        wait_until(lambda: metrics_of(own)[-1]["members"] == 3)
    nodes["c"] = spawn("node", file, "--name", "c", "--out", "out")
    assert [node.wait() for node in nodes.values()] == [0] * len(names)
    assert {line["members"] for line in metrics_of(own)} == {3, len(names)}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"algorithm": {"name": "dsgda-gt"}}, "does not cover dsgda-gt"),
        ({"algorithm": {"name": "dsgda-fast"}}, "does not cover dsgda-fast"),
        ({"compression": "8-bit"}, "compression"),
        ({"topology": LOPSIDED}, "a directed or changing graph"),
        ({"topology.links": {"loss": 0.1}}, "`loss`"),
        ({"algorithm.consensus_steps": 2}, "consensus_steps"),
        ({"topology.nodes": 2}, "needs 3 sites"),
        (
            {"topology.nodes": {"a": {"away": {"from": 2, "to": 3}}, "b": {}, "c": {}}},
            "round 2 has 2",
        ),
        ({"topology": {"nodes": {"a": {}, "b": {}, "h": {"role": "hub"}}}}, "needs 3 sites"),
    ],
)
def test_what_it_cannot_cover_is_refused_by_name(changes, named):
    with pytest.raises(InputError, match=f"secure_aggregation: .*{named}"):
        Plan.read(small() | SECURE, changes)


@pytest.mark.parametrize("count", [2, 3])
def test_init_turns_it_on_for_three_sites(count):
    files = [write_rows(f"site{seed}.csv", draw_rows(100, seed)) for seed in range(count)]
    assert cli("init", "study", "--data", *files, "--target", "state").returncode == 0
    written = yaml.safe_load(Path("study/run.yaml").read_text())
    assert written.get("secure_aggregation", False) == (count == 3)
    assert Plan.read("study/run.yaml").graph.degrees.min() == count - 1


@pytest.mark.parametrize(
    ("test_rows", "counted"), [((40, 30, 4), 74), ((8, 7, 6), 21), ((40, 4), 40), ((40, 4, 0), 40)]
)
def test_a_few_test_rows_count_where_the_total_hides_them(run, test_rows, counted):
    """In the last case, the first site could subtract its own rows, and would see the four."""
    settings = secure_sites((200,) * len(test_rows), rounds=2, secure_aggregation=False)
    for name, rows in zip("abc", test_rows, strict=False):
        if rows:
            file = write_rows(f"{name}-test.csv", draw_rows(rows, seed=50 + rows))
            settings["topology"]["nodes"][name]["data"]["test"] = file
    assert run(settings).summary["metrics"]["test_rows"] == counted
