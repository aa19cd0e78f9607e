"""Sites that accept no connections meet at a hub, which changes nothing of their result."""

import os
import signal
from pathlib import Path

import pytest

from dsbo import InputError
from dsbo_node.planning.plan import Plan
from tests.masking.support import secure_sites
from tests.support.builders import small, through_hubs, write
from tests.support.outputs import card, log_of, metrics_of, result_bytes, summary_of, wait_for_round
from tests.support.processes import alive, cli, free_ports, wait_until

COMPLETE = {"kind": "complete", "nodes": list("abc")}
PACED = {"devices": {"step": "10ms"}}
HUB = {"role": "hub"}


def start_all(spawn, file, names):
    return {name: spawn("node", file, "--name", name, "--out", name) for name in names}


def own_folder(name):
    return Path(name, "nodes", name)


@pytest.mark.slow
def test_a_local_run_restarts_its_hub_and_gives_the_bytes_of_direct_links(run, spawn, tmp_path):
    topology = {"nodes": {"hub": HUB, "a": {}, "b": {}, "c": {}}} | PACED
    settings = small(rounds=200, topology=topology, checkpoint_every=20)
    launcher = spawn("run", write(tmp_path, settings | {"report": True}), "--out", "out")
    wait_for_round("out", 40)
    os.kill(card("out", "hub")["pid"], signal.SIGKILL)
    assert launcher.wait() == 0, launcher.stderr.read()
    assert log_of("out", "hub").count("event=listening") == 2
    assert not alive(card("out", "hub")["pid"])
    direct = run(settings | {"topology": COMPLETE | PACED}, "local")
    assert result_bytes("out") == result_bytes(direct.path)
    assert result_bytes(run(settings).path) == result_bytes(
        run(settings | {"topology": COMPLETE | PACED}).path
    )
    assert not list(Path("out/nodes/hub").rglob("*.safetensors")) + list(
        Path("out/nodes/hub").rglob("*.html")
    )


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["one", "two"])
def test_a_run_with_two_hubs_survives_the_loss_of_either(run, spawn, tmp_path, lost):
    topology = through_hubs("abc", hubs=("one", "two")) | PACED
    settings = small(rounds=200, topology=topology, checkpoint_every=20, tls={"path": "certs"})
    file = write(tmp_path, settings)
    assert cli("certs", file).returncode == 0
    nodes = start_all(spawn, file, ["one", "two", *"abc"])
    wait_for_round(own_folder("a"), 40)
    nodes.pop(lost).kill()
    assert [node.wait() for node in nodes.values()] == [0] * 4
    undisturbed = run(settings | {"topology": COMPLETE | PACED, "tls": None}, "local")
    assert result_bytes(own_folder("c")) == result_bytes(undisturbed.path)


@pytest.mark.slow
def test_the_operator_asks_and_stops_through_a_proxy_and_the_hub(
    spawn, http_proxy, monkeypatch, tmp_path
):
    """Only the proxy knows the hub's name."""
    topology, (port,) = through_hubs("abc") | PACED, free_ports(1)
    topology["nodes"]["hub"] |= {"address": f"hub.invalid:{port}", "listen": f"127.0.0.1:{port}"}
    for name in "abc":
        topology["nodes"][name]["proxy"] = "environment"
    monkeypatch.setenv("HTTPS_PROXY", http_proxy.url)
    file = write(tmp_path, small(rounds=100_000, topology=topology, tls={"path": "certs"}))
    assert cli("certs", file).returncode == 0
    nodes = start_all(spawn, file, ["hub", *"abc"])
    wait_for_round(own_folder("a"), 20)
    status = cli("status", file)
    assert status.returncode == 0 and status.stdout.count("running") >= 3
    assert cli("stop", file).returncode == 0
    assert [node.wait() for node in nodes.values()] == [0] * 4
    assert summary_of(own_folder("b"))["status"] == "stopped"


@pytest.mark.slow
def test_sites_score_a_model_through_a_hub_that_does_not_have_it(run, spawn, tmp_path):
    settings = secure_sites()
    model = run(settings)
    for name, node in through_hubs("abc")["nodes"].items():
        settings["topology"]["nodes"].setdefault(name, {}).update(node)
    file = write(tmp_path, settings)
    nodes = [spawn("node", file, "--name", "hub", "--out", "hub")]
    nodes += [spawn("node", file, "--name", n, "--out", n, "--model", model.path) for n in "abc"]
    assert [node.wait() for node in nodes] == [0] * 4
    (scored,) = summary_of(own_folder("b"))["models"]
    assert scored["metrics"]["test_accuracy"] == pytest.approx(
        model.summary["metrics"]["holdout_accuracy"]
    )


@pytest.mark.slow
def test_a_hub_counts_in_no_majority(spawn, tmp_path):
    topology = through_hubs("abcd", hubs=("one", "two")) | PACED
    settings = small(rounds=100_000, topology=topology, absence={"after": "1s"})
    nodes = start_all(spawn, write(tmp_path, settings), ["one", "two", *"abcd"])
    wait_for_round(own_folder("a"), 20)
    assert metrics_of(own_folder("a"))[-1]["members"] == 4
    for name in "cd":
        nodes[name].kill()
    wait_until(lambda: "only 2 of 4 nodes" in log_of("a", "a"))


@pytest.mark.slow
def test_a_hub_turns_away_a_certificate_that_is_not_the_callers(spawn, tmp_path):
    topology = through_hubs("abc")
    file = write(tmp_path, small(topology=topology, tls={"path": "certs"}))
    topology["nodes"]["stranger"] = {"inbound": False}
    wider = write(tmp_path, small(topology=topology, tls={"path": "certs"}), "wider.yaml")
    assert cli("certs", wider).returncode == 0
    start_all(spawn, file, ["hub"])
    start_all(spawn, wider, ["stranger"])
    wait_until(lambda: "is not a site that dials hub" in log_of("stranger", "stranger"))


def test_edges_to_a_hub_join_its_sites_and_others_stay_direct():
    nodes = {"a": {"address": "127.0.0.1:1"}, "b": {}, "c": {"inbound": False}, "d": {}, "h": HUB}
    edges = [["a", "b"], ["b", "h"], ["c", "h"], ["d", "h"]]
    plan = Plan.read(small(topology={"nodes": nodes, "edges": edges}))
    assert plan.graph.names == tuple("abcd")
    assert sorted(plan.graph.edges.tolist()) == [[0, 1], [1, 2], [1, 3], [2, 3]]
    assert plan.hubs.find_hubs_between("b", "a") == []
    assert plan.hubs.find_hubs_between("c", "d") == ["h"]
    assert Plan.from_json(plan.to_json()).run == plan.run


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        ({"nodes": {"a": {}, "h": HUB | {"data": "h.csv"}}}, "h.data: a hub only passes on"),
        ({"nodes": {"a": {}, "h": HUB | {"inbound": False}}}, "the sites must dial a hub"),
        ({"nodes": {"h": HUB}}, "all are hubs"),
        ({"nodes": {"a": {}, "g": HUB, "h": HUB}, "edges": [["g", "h"]]}, "do not link to each"),
        ({"kind": "path", "nodes": {n: {"inbound": False} for n in "ab"}}, "add a node with role"),
    ],
)
def test_a_mistake_about_a_hub_is_named(topology, message):
    with pytest.raises(InputError, match=message):
        Plan.read(small(topology=topology))


@pytest.mark.parametrize("command", [("run", "--backend", "slurm"), ("deploy", "--out", "made")])
def test_launchers_that_start_no_hub_say_so(tmp_path, command):
    file = write(tmp_path, small(topology=through_hubs("abc")))
    said = cli(command[0], *["compose"] * (command[0] == "deploy"), file, *command[1:])
    assert said.returncode == 2 and "does not start a hub" in said.stderr
