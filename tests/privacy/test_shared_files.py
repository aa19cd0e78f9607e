"""Everything outside private/ may be handed to any other site, and so may every frame."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml

import dsbo
from launcher.report.writer import write_reports
from tests.privacy.test_wire import frames
from tests.support.builders import addressed, small, write
from tests.support.markers import (
    BAD_ROW,
    MARKER,
    is_marked,
    marked_files,
    marked_problem,
    marked_sites,
    marked_table,
    open_to_others,
    require_nothing_shared,
)
from tests.support.outputs import log_of, summary_of
from tests.support.pages import Report
from tests.support.processes import cli, free_ports, wait_until
from tests.support.proxy import Proxy

with_and_without_privacy = pytest.mark.parametrize(
    "is_private", [False, True], ids=["plain", "private"]
)


def reversed_at_b(is_private, rounds=4):
    tables = [marked_table(0, rows=1200), marked_table(1, classes=("worn", "fine"))]
    return marked_sites(tables, is_private, rounds)


@pytest.fixture
def proxy():
    with Proxy() as proxy:
        proxy.record = True
        yield proxy


def require_unmarked_frames(proxy, more=()):
    sent = [frame for stream in proxy.streams for frame in frames(stream)]
    assert len(sent) > 2
    assert [frame for frame in sent if is_marked(frame, more)] == []
    return b"".join(sent)


@pytest.mark.slow
@with_and_without_privacy
def test_a_finished_run_shares_no_marker_and_no_warning_of_one_site(run, proxy, capsys, is_private):
    settings = reversed_at_b(is_private) | {"problem": {"name": "label-correction"}}
    settings["topology"]["nodes"]["b"] |= proxy.node
    run(settings | {"log_to": "tensorboard"}, "local", out="out", overrides={"report": True})
    assert "at b the model does worse than chance" in capsys.readouterr().err
    exact = json.loads(Path("out/nodes/b/private/scores.json").read_text())["val_loss"]
    own = ["worse than chance", "far outside", "stay at their site and count", repr(exact)]
    require_unmarked_frames(proxy, own)
    require_nothing_shared("out", more=own)
    assert MARKER in Report("out/nodes/b/private").text  # the ids of its suspects


@pytest.mark.slow
@with_and_without_privacy
def test_a_malformed_row_is_shown_only_at_its_site(spawn, proxy, is_private):
    settings = marked_sites([marked_table(0), marked_table(1) + BAD_ROW], is_private)
    settings["topology"]["nodes"]["a"]["address"] = f"127.0.0.1:{free_ports(1)[0]}"
    settings["topology"]["nodes"]["b"] |= proxy.node
    file = write(Path(), settings)
    nodes = [spawn("node", file, "--name", name, "--out", name) for name in "ab"]
    told, own = (node.communicate()[1] for node in nodes)
    assert MARKER in own and MARKER not in told and "its own log has the cause" in told
    for name in "ab":
        write_reports(Path(name))
    assert b"its own log has the cause" in require_unmarked_frames(proxy)
    require_nothing_shared("a", "b")
    assert marked_files("a/nodes/a/private") == []
    assert MARKER in Report("b/nodes/b/private").text
    assert MARKER in Path("b/nodes/b/private/node.log").read_text()
    assert MARKER in cli("status", "b").stdout


@pytest.mark.slow
@pytest.mark.parametrize(("is_private", "error"), [(False, "RunError"), (True, "ValueError")])
def test_a_launcher_shows_the_cause_of_a_failure_and_does_not_share_it(
    run, proxy, is_private, error
):
    settings = marked_sites(is_private=is_private)
    settings["topology"]["nodes"]["b"] |= proxy.node
    with pytest.raises(dsbo.RunError, match=MARKER):
        run(settings | {"problem": marked_problem("Quoting", error=error)}, "local", out="out")
    write_reports(Path("out"))
    assert summary_of("out")["status"] == "failed"
    require_unmarked_frames(proxy)
    require_nothing_shared("out")
    assert any(MARKER in Report(f"out/nodes/{name}/private").text for name in "ab")


@pytest.mark.slow
def test_a_site_that_fails_alone_has_the_cause_in_its_report():
    settings = marked_sites([marked_table(0), marked_table(1) + BAD_ROW])
    file = write(Path(), settings | {"absence": {"after": "5s"}})
    assert MARKER in cli("node", file, "--name", "b", "--out", "b").stderr
    write_reports(Path("b"))
    require_nothing_shared("b")
    assert MARKER in Report("b/nodes/b/private").text


def test_the_simulator_keeps_the_cause_of_a_failure_to_its_user(run):
    settings = marked_sites()
    with pytest.raises(dsbo.RunError, match=MARKER):
        run(settings | {"problem": marked_problem("Quoting")}, out="out")
    write_reports(Path("out"))
    require_nothing_shared("out")
    assert MARKER in Report("out/private").text


def test_a_comparison_shares_no_cause_that_quotes_a_row():
    settings = marked_sites([marked_table(0), marked_table(1) + BAD_ROW])
    design = {"run": settings, "methods": {"dsgda-local": {}}, "seeds": [0], "figures": []}
    with pytest.raises(dsbo.InputError, match=MARKER):
        dsbo.compare(design, out="out", quiet=True)
    assert (marked_files("out"), open_to_others("out")) == ([], [])
    assert "could not read its data" in Path("out/results.csv").read_text()


@pytest.mark.slow
def test_ssh_collects_no_marker_and_keeps_its_keys_private(run, monkeypatch, tmp_path):
    ssh = tmp_path / "bin/ssh"  # it runs each host's command here
    ssh.parent.mkdir()
    ssh.write_text(
        '#!/bin/sh\ncase " $* " in *" -G "*) echo hostname 127.0.0.1; exit;; esac\n'
        'for command; do :; done\nexec sh -c "$command"\n'
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ssh.parent}:{os.environ['PATH']}")
    settings = reversed_at_b(is_private=False)
    settings["ssh"] = {"python": sys.executable, "workdir": str(tmp_path / "hosts")}
    for node in settings["topology"]["nodes"].values():
        node["host"] = "localhost"
    run(settings, "ssh", out="out")
    own = ["worse than chance", "PRIVATE KEY"]
    require_nothing_shared("out", more=own)
    require_nothing_shared(*Path("hosts").iterdir(), more=own)

    authority = Path("out/private/certs/ca.key").read_bytes()
    Path("out/private/certs").rename("out/certs")  # where earlier releases kept them
    run(settings, "ssh", out="out", resume=True, overrides={"algorithm.rounds": 6})
    assert Path("out/private/certs/ca.key").read_bytes() == authority
    require_nothing_shared("out", more=own)


@pytest.mark.parametrize("engine", ["compose", "kubernetes"])
def test_a_deployment_has_its_keys_only_in_private(engine):
    file = write(Path(), small(2))
    assert cli("deploy", engine, file, "--out", "deploy").returncode == 0
    keys = ["PRIVATE KEY", "kind: NoiseSource"]
    assert (marked_files("deploy", keys), open_to_others("deploy")) == ([], [])
    if engine == "compose":
        services = yaml.safe_load(Path("deploy/compose.yaml").read_text())["services"]
        mounts = {mount["target"]: mount["source"] for mount in services["node-0"]["volumes"]}
        assert Path("deploy", mounts["/certs"], "node-0.key").is_file()
    else:
        secrets = yaml.safe_load_all(Path("deploy/private/secrets.yaml").read_text())
        assert ["node-1.key" in secret["data"] for secret in secrets] == [False, True]


def as_an_earlier_release_left_it(out):
    """Its log and the full cause lay beside the shared files, and private files were readable."""
    summary = {"format": 1, "status": "failed", "rounds": 4, "seconds": 1.0, "bytes_sent": 0}
    summary |= {"metrics": {}, "error": f"b: {BAD_ROW}"}
    for folder in (out, out / "nodes/b"):
        (folder / "summary.json").write_text(json.dumps(summary))
    (out / "nodes/b/node.log").write_text(BAD_ROW)
    for path in out.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


@pytest.mark.parametrize("backend", ["sim", pytest.param("local", marks=pytest.mark.slow)])
def test_what_an_earlier_release_left_is_not_passed_on(run, backend):
    out = run(marked_sites(), backend).path
    as_an_earlier_release_left_it(out)
    assert cli("gather", out, "--out", "all").returncode == 0
    assert marked_files("all") == []
    write_reports(out)
    assert MARKER not in Report(out).text
    assert MARKER in Report(out / "nodes/b/private").text

    (out / "report.html").write_text(BAD_ROW)
    if backend == "sim":
        (out / "nodes/b/summary.json").unlink()  # only real nodes keep a copy
    run(marked_sites(rounds=6), backend, out=out, resume=True)
    require_nothing_shared(out)
    assert MARKER in (out / "nodes/b/private/node.log").read_text()


def test_a_sites_report_leads_with_the_truth_about_that_site(run):
    result = run(reversed_at_b(is_private=False), overrides={"report": True})
    text = Report(result.path / "nodes/b/private").text
    own = json.loads((result.path / "nodes/b/private/scores.json").read_text())["holdout_accuracy"]
    pooled = result.summary["metrics"]["holdout_accuracy"]
    assert own < 0.3 < 0.6 < pooled
    places = [text.index(each) for each in ("worse than chance", f"{own:.2%}", f"{pooled:.2%}")]
    assert places == sorted(places)
    assert "worse than chance" not in Report(result.path / "nodes/a/private").text
    assert open_to_others(result.path) == []


def test_warnings_outlast_a_resume_unless_they_were_about_the_earlier_model(run):
    settings = marked_sites([marked_table(seed, nothing=lambda n: "") for seed in (0, 1)])
    settings["algorithm"] = {"name": "dsgda-fast", "rounds": 40, "eta_z": 0.01}

    def go_on(last_round, **overrides):
        stop = {"stop": {"metric": "round", "target": last_round, "better": "higher"}}
        return run(settings | stop, out="out", resume=True, overrides=overrides).summary["warnings"]

    go_on(2)
    Path("out/private/checkpoint-2.safetensors").write_bytes(b"torn")
    stalled, *lasting = go_on(2)
    assert "has not fallen" in stalled
    assert "'nothing'" in lasting[0] and "not intact" in lasting[1]
    later = go_on(40, report=True)
    assert later[-2:] == lasting and stalled not in later
    assert all(warning in Report("out").text for warning in lasting)
    assert "checkpoint-2.safetensors is damaged" in Report("out/nodes/b/private").text


@pytest.mark.slow
def test_only_their_user_can_reach_nodes_that_were_started_by_hand(spawn, tmp_path):
    file = write(tmp_path, small(topology=addressed("ab")))
    stranger = os.environ | {"XDG_STATE_HOME": str(tmp_path / "another-user")}
    node = spawn("node", file, "--name", "b", "--out", "b")
    wait_until(Path("b/nodes/b/node.json").exists)
    assert "waiting for a" in cli("status", file).stdout
    for command in ("status", "stop"):
        assert "lacks this user's secret" in cli(command, file, env=stranger).stderr
    intruder = spawn("node", file, "--name", "a", "--out", "intruder", env=stranger)
    wait_until(lambda: log_of("b", "b").count("lacks this user's secret") > 2)
    assert "event=linked" not in log_of("b", "b")
    intruder.kill()
    intruder.wait()
    assert cli("node", file, "--name", "a", "--out", "a").returncode == node.wait() == 0
