"""Simulated devices: when they are there, how fast they step, and what they spend."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

from dsbo import InputError
from dsbo_node.planning.plan import Plan
from launcher.results.summary_text import describe_result
from launcher.sim.availability import DeviceAvailability
from tests.support.answers import exact_solution
from tests.support.builders import PROBLEMS, ridge, small
from tests.support.outputs import final_state

LOCAL = {"name": "dsgda-local", "rounds": 10, "local_steps": 8, "batch_size": 8}


def fleet(devices, nodes=4, **topology):
    return small(topology={"kind": "complete", "nodes": nodes, "devices": devices} | topology)


def devices_of(result):
    return list(csv.DictReader((result.path / "devices.csv").read_text().splitlines()))


def there(available, times, nodes=1000):
    plan = Plan.read(fleet({"step": "1s", "available": available}, nodes, kind="ring"))
    availability = DeviceAvailability(plan)
    return np.array([availability.find_next_times(time) == time for time in times])


def test_cycles_and_lifetimes_have_their_shares():
    hours = 3600.0 * np.arange(48)
    daily = there({"share": "70%"}, hours)
    assert daily.mean(1) == pytest.approx(0.7, abs=0.05)
    assert (daily[:24] == daily[24:]).all()
    nights = there({"share": "25%", "start": "22h", "spread": "1h"}, hours[:24]).mean(1)
    assert (nights[[23, 0, 3]].min(), nights[5:23].max()) == (1, 0)
    leaving = there({"lifetime": "10h"}, hours)
    assert leaving[10].mean() == pytest.approx(np.exp(-1), abs=0.05)
    assert (leaving[1:] <= leaving[:-1]).all()


def test_a_trace_decides_the_views_and_the_clock_waits_for_someone(run):
    Path("trace.csv").write_text("device,from,to\na,0,9.5\nb,0,4.5\na,100,\nb,104.5,\n")
    settings = fleet({"step": "1s", "available": {"trace": "trace.csv"}}, ["a", "b"])
    result = run(settings, overrides={"algorithm.rounds": 20})
    assert result.summary["views"] == [{"from": 6, "left": ["b"]}, {"from": 16, "joined": ["b"]}]
    assert result.summary["simulated_seconds"] == pytest.approx(110)
    assert [float(row["compute_seconds"]) for row in devices_of(result)] == pytest.approx([20, 10])
    assert [row["rounds"] for row in devices_of(result)] == ["20", "10"]

    replay = {"topology.devices": None, "topology.views": result.summary["views"]}
    again = run(settings, overrides=replay | {"algorithm.rounds": 20})
    torch.testing.assert_close(again.model, result.model)
    with pytest.raises(InputError, match="follows the simulator's clock"):
        run(settings, "local")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("device;from;to\na;0;1\n", "line 1: begin with the header"),
        ("device,from,to\na,0,1\na,5,1\n", "line 3: give a device"),
        ("device,from,to\na,0,1,5\n", "line 2: more cells"),
        ("device,from,to\n", "has no periods"),
        ("device,from,to\nnode-0,0,1\nnode_1,0,1\n", "but not node_1"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(run, text, message):
    Path("trace.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        run(fleet({"step": "1s", "available": {"trace": "trace.csv"}}))


def test_a_fleet_that_is_never_available_says_so(run, capsys):
    never = run(fleet({"preset": "phone", "available": {"share": 0}}))
    assert "nothing was learnt" in never.summary["warnings"][0]
    assert capsys.readouterr().err.count("warning:") == 1  # nothing blames the data
    assert never.summary["simulated_seconds"] == 0


def test_the_summary_of_a_fleet_begins_with_the_devices_own_models(run):
    phones = fleet({"preset": "phone"})
    result = run(phones)
    lines = describe_result(result, Plan.read(phones)).splitlines()
    assert "The devices' own models have accuracy" in " ".join(lines[:4])
    first = next(line for line in lines if line.startswith("  "))
    assert first.split()[:2] == ["own", "models"]
    assert f"{result.metrics[-1]['local_test_accuracy']:.2%}" in first


def slowed(step, **algorithm):
    nodes = {"a": {}, "b": {}, "c": {"device": {"step": step}}}
    return fleet({"step": "10ms"}, nodes) | {"algorithm": LOCAL | algorithm, "dtype": "float64"}


def test_a_slow_device_takes_fewer_steps_on_nodes_as_in_the_simulator(run):
    def seconds(result):
        return result.metrics[-1]["simulated_seconds"] - result.metrics[0]["simulated_seconds"]

    fewer, waiting = run(slowed("40ms")), run(slowed("40ms", stragglers="wait"))
    assert seconds(fewer) == pytest.approx(10 * 8 * 0.01, rel=0.15)
    assert seconds(waiting) == pytest.approx(10 * 8 * 0.04, rel=0.15)
    torch.testing.assert_close(run(slowed("40ms"), "local").model, fewer.model, rtol=0, atol=1e-9)


def test_a_very_slow_device_sits_rounds_out_on_nodes_as_in_the_simulator(run):
    settings = slowed("80ms", rounds=32, local_steps=2) | {"eval_every": 32}
    settings["topology"]["nodes"] |= {name: {} for name in "defg"}
    result = run(settings)
    first, last = result.metrics
    assert first["simulated_seconds"] < 0.08  # Nor does the start wait for it.
    # Waiting for its one step would take 80 ms in every round, and the others need 20.
    assert last["simulated_seconds"] - first["simulated_seconds"] < 32 * 0.03
    rows = csv.DictReader((result.path / "links.csv").read_text().splitlines())
    sent = {(row["from"], row["to"]): int(row["bytes_sent"]) for row in rows}
    assert sent["b", "c"] == sent["c", "b"] < sent["b", "a"] / 4
    corrections = final_state(result.path, 32)["c"]
    assert corrections.sum(0).abs().max() < 1e-10 < corrections[2].abs().max()
    torch.testing.assert_close(run(settings, "local").model, result.model, rtol=0, atol=1e-9)


def test_the_answer_does_not_lean_towards_fast_devices(run):
    settings = ridge(name="dsgda-local", rounds=300, alpha=100)
    settings["problem"]["name"] = f"{PROBLEMS / 'ridge.py'}:QuickRidge"
    nodes = {name: {"device": {"step": "20ms" if name == "d" else "1ms"}} for name in "abcde"}
    found = run(settings, overrides={"topology.nodes": nodes}).x["log_l2"].numpy()
    everyones, without_it = exact_solution(range(5)), exact_solution([0, 1, 2, 4])
    assert np.linalg.norm(found - everyones) < np.linalg.norm(without_it - everyones) / 10


def test_a_presets_step_follows_the_models_work_and_a_given_one_does_not(run):
    def step(device, features, batch):
        changes = {"data.features": features, "algorithm.batch_size": batch, "algorithm.rounds": 1}
        return run(fleet(device, 2), overrides=changes).summary["slowest_device"]["seconds"]

    assert step("phone", 10_000, 128) == pytest.approx(0.015, rel=0.01)
    assert step("phone", 10_000, 256) == pytest.approx(0.015 * 1.8, rel=0.01)
    assert step("phone", 5_000, 128) == pytest.approx(0.015 * 0.6, rel=0.01)
    assert step({"preset": "phone", "step": "7ms"}, 10, 8) == 0.007


def test_each_devices_energy_data_and_accuracy(run):
    edges = [["a", "b", "wifi"], ["b", "c", {"preset": "cellular", "energy": "2J/MB"}]]
    nodes = {"a": {}, "b": {}, "c": {"away": {"from": 31}}}
    result = run(fleet({"step": "10ms", "power": "2W"}, nodes, kind=None, edges=edges))
    a, b, c = ({k: float(v) for k, v in list(row.items())[2:]} for row in devices_of(result))
    assert [a["compute_joules"], c["compute_joules"]] == pytest.approx([60 * 0.02, 30 * 0.02])
    assert b["bytes_sent_wifi"] + b["bytes_sent_cellular"] == b["bytes_sent"]
    assert b["bytes_sent_wifi"] > 1.5 * b["bytes_sent_cellular"] > 0 == a["bytes_sent_cellular"]
    spent = (0.2 * b["bytes_sent_wifi"] + 2 * b["bytes_sent_cellular"]) / 1e6
    assert b["send_joules"] == pytest.approx(spent)
    own = (a["own_accuracy"] + b["own_accuracy"]) / 2
    assert own == pytest.approx(result.metrics[-1]["local_test_accuracy"])
    assert c["own_accuracy"] > 0.7


def test_a_resumed_fleet_keeps_its_clock_and_its_devices(run):
    devices = {"preset": "phone", "available": {"share": "60%", "cycle": "50ms"}}
    settings = fleet(devices, 6) | {"eval_every": 1}
    settings["algorithm"] |= {"rounds": 30, "batch_size": "full"}
    settings["data"] |= {"partition": "dirichlet"}
    whole = run(settings)
    leaving = next(view["from"] for view in whole.summary["views"][2:] if "left" in view)
    stop = {"stop": {"metric": "round", "target": leaving - 1, "better": "higher"}}
    resumed = run(settings, out=run(settings, overrides=stop).path, resume=True)
    assert resumed.summary["views"] == whole.summary["views"]
    assert resumed.summary["simulated_seconds"] == whole.summary["simulated_seconds"]
    accuracies = ([row["own_accuracy"] for row in devices_of(each)] for each in (resumed, whole))
    assert next(accuracies) == next(accuracies)


@pytest.mark.parametrize(("target", "is_missed"), [(0.6, False), (1e-6, True)])
def test_the_summary_says_when_its_time_is_not_that_to_the_target(run, target, is_missed):
    settings = fleet("phone") | {"stop": {"target": target}}
    assert ("has not reached" in describe_result(run(settings), Plan.read(settings))) == is_missed
