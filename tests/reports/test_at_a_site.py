"""A site that is not the first, with nothing but its own folder, file and key."""

import shutil
from pathlib import Path

import pytest

from tests.support.builders import ROOT, addressed, write
from tests.support.outputs import summary_of, wait_for_round
from tests.support.pages import Report
from tests.support.processes import cli

NAMES = ["north", "south"]


def site_folders():
    settings = {
        "topology": addressed(NAMES),
        "problem": {"name": "label-correction"},
        "data": {"name": "table", "target": "state", "id": "pump", "trusted": "checked"},
        "algorithm": {"name": "dsgda-local", "rounds": 60, "local_steps": 2},
        "tls": {"path": "certs"},
    }
    for name in NAMES:
        settings["topology"]["nodes"][name]["data"] = f"{name}.csv"
    assert cli("certs", write(Path(), settings)).returncode == 0
    for name in NAMES:
        Path(name, "certs").mkdir(parents=True)
        for file in ("run.yaml", "certs/ca.pem", f"certs/{name}.pem", f"certs/{name}.key"):
            shutil.copy(file, Path(name, file))
        shutil.copy(ROOT / f"docs/examples/cleaning/{name}.csv", name)
    shutil.rmtree("certs")


@pytest.mark.slow
def test_it_gets_its_status_and_its_report_and_nothing_private_of_others(spawn):
    site_folders()
    slow = ["--set", "topology.links={latency: 250ms}"]  # the run must outlast three commands
    nodes = [spawn("node", "run.yaml", "--name", n, "--out", "out", *slow, cwd=n) for n in NAMES]
    wait_for_round("south/out/nodes/south", 5)
    for target in ("out", "out/nodes/south"):
        during = cli("status", target, cwd="south").stdout
        assert "south  round " in during and "running" in during
        assert "north  only its own site and the operator may ask" in during
    assert "operator.key" in cli("stop", "out", cwd="south").stderr
    assert [node.wait(90) for node in nodes] == [0, 0]

    own = Path("south/out/nodes/south")
    assert summary_of(own)["metrics"] == summary_of("north/out")["metrics"]
    assert "finished after 60 rounds" in cli("status", "out", cwd="south").stdout
    assert "likeliest wrong labels" in Report(own / "private").text
    assert cli("report", "out", "--alone", cwd="south").returncode == 0
    assert "Finished after 60 rounds" in Report("south/out").text
    assert " alone (" in Report(own / "private").text

    def findings(name):
        private = Path(name, "out/nodes", name, "private")
        scores = (private / "scores.json").read_text()
        rows = [line.split(",") for line in (private / "suspects.csv").read_text().splitlines()]
        return [
            scores,
            *(f"<td>{row[1]}<" for row in rows[1:21]),
            rows[1][3],
        ]

    def found_in(paths, texts):
        files = [path.read_bytes() for path in paths if path.is_file()]
        return [text for text in texts if any(text.encode() in file for file in files)]

    everything = list(Path("south/out").rglob("*"))
    assert found_in(everything, findings("south")) == findings("south")
    assert found_in(everything, findings("north")) == []
    assert found_in([p for p in everything if "private" not in p.parts], findings("south")) == []
    assert [path.name for path in Path("south/out/nodes").iterdir()] == ["south"]
