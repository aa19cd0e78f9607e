"""The README and the guides, as a reader would type them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dsbo
from tests.support.builders import ROOT
from tests.support.outputs import result_bytes
from tests.support.pages import Report
from tests.support.processes import free_ports


def follow(page):
    """In one shell. A YAML block is saved under the last file name before it."""
    script, text = [], (ROOT / page).read_text()
    for host in dict.fromkeys(re.findall(r"\w+\.example:\d+", text)):
        text = text.replace(host, f"127.0.0.1:{free_ports(1)[0]}")
    for before, language, code in re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", text):
        if language == "yaml":
            name = re.findall(r"`(\w+\.yaml)`", before)[-1]
            script.append(f"cat >{name} <<'END'\n{code}END")
        elif language != "text":
            script.append({"sh": code, "python": f"python <<'END'\n{code}END"}[language])
    for folder in ("docs", "configs"):
        shutil.copytree(ROOT / folder, folder)
    changes = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "120"}
    done = subprocess.run(
        ["bash", "-ec", "\n".join(script)], env=os.environ | changes, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_readme(monkeypatch):
    """`make` finds this environment ready, and `make test` finds one test instead of them all."""
    for file in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy2(ROOT / file, file)
    Path(".venv").symlink_to(sys.prefix)
    monkeypatch.setenv("MAKEFLAGS", "")
    Path("tests").mkdir()
    Path("tests/test_one.py").write_text("import dsbo\n\ndef test_it():\n    assert dsbo.run\n")
    printed = follow("README.md")
    assert printed.count("Finished after") == 2
    assert "1 passed" in printed and "Did joining help south?" in printed


@pytest.mark.slow
def test_the_tutorial():
    printed = follow("docs/tutorial.md")
    assert "Did tuning help? No clear difference" in printed and "(intercept)" in printed
    assert len(Path("plants/predictions.csv").read_text().splitlines()) == 6
    assert result_bytes("plants/west/out/nodes/west") == result_bytes("plants/north/out")
    assert " alone (" in Report("plants/west/out/nodes/west/private").text


@pytest.mark.slow
def test_three_sites_that_never_share_a_table_reach_one_result():
    printed = follow("docs/sites.md")
    shown = re.search(r"(?s)```text\n(.*?)```", (ROOT / "docs/sites.md").read_text())[1]
    for line in shown.splitlines():
        assert line.removesuffix(" ...") in printed

    sites = ("north", "south", "west")
    assert sorted(Path("study").rglob("pumps.csv")) == [
        Path("study", s, "pumps.csv") for s in sites
    ]
    assert not list(Path("study/coordinator").rglob("*.csv"))
    results = [Path("study", site, "out/nodes", site) for site in sites]
    assert result_bytes(results[0]) == result_bytes(results[1]) == result_bytes(results[2])

    # The original tables are all in Celsius.
    nodes = {site: {"data": f"docs/examples/sites/{site}.csv"} for site in sites}
    changes = {"topology.nodes": nodes, "tls": None, "report": False}
    clean = dsbo.run("study/coordinator/run.yaml", backend="sim", overrides=changes, quiet=True)
    ours, theirs = (x.importance("north")["importance"] for x in (dsbo.Result(results[0]), clean))
    assert ours.to_pylist() == pytest.approx(theirs.to_pylist(), rel=0.01, abs=1e-4)


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
