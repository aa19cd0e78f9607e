"""Each block of the manual runs as a reader would type it, or says what else it needs."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import dsbo
from dsbo_node.planning.plan import Plan
from launcher.cli.subcommands import app
from tests.support.builders import ROOT
from tests.support.outputs import result_bytes, summary_of
from tests.support.pages import Report
from tests.support.processes import free_ports

# For each page with commands, these are some things that it promises they print.
PRINTED = {
    "data": ["semicolons"],
    "models": ["p_worn", "'term': 'seal'"],
    "networks": ["prediction"],
    "wrong-labels": ["probability_wrong", "see runs/labels/nodes/SITE/private/suspects.csv"],
    "evidence": ["Did joining help south?", "Cross-validated in 5 folds", "(intercept)", "Scored"],
    "privacy": ['"epsilon"'],
    "security": ["fingerprint"],
    "deployment": ["docker compose", "kubectl apply"],
    "recovery": ["Finished after 80"],
    "fleets": ["compute_joules", "4-bit"],
    "comparing": ["dsgda-fast"],
    "extending": ["hypergradient"],
}
NEEDS_MORE = re.compile(r"(?m)^# This needs ")


def list_blocks(text):
    return re.findall(r"(?s)```(\w+)\n(.*?)```", text)


def follow(page):
    """Run the page in one shell. A block that starts with a file's name is saved under it."""
    script, text = [], (ROOT / page).read_text()
    for address in dict.fromkeys(re.findall(r"127\.0\.0\.1:\d+", text)):
        text = text.replace(address, f"127.0.0.1:{free_ports(1)[0]}")
    for language, code in list_blocks(text):
        if name := re.match(r"# (\w+\.(?:yaml|py))\n", code):
            script.append(f"cat >{name[1]} <<'END'\n{code}END")
        elif language != "text" and not NEEDS_MORE.search(code):
            script.append({"sh": code, "python": f"python <<'END'\n{code}END"}[language])
    for folder in ("docs", "configs"):
        shutil.copytree(ROOT / folder, folder)
    changes = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "120"}
    done = subprocess.run(
        ["bash", "-ec", "\n".join(script)],
        env=os.environ | changes | {"ORT_DISABLE_TELEMETRY": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    Path("printed.txt").write_text(done.stdout)
    # The shell does not notice the failure of a command in the background.
    assert done.returncode == 0 and not re.search(r"(?m)^error:", done.stdout), done.stdout[-3000:]
    return done.stdout


def test_each_page_with_commands_is_followed():
    pages = {
        page.stem
        for page in ROOT.glob("docs/*.md")
        if {language for language, _ in list_blocks(page.read_text())} - {"text", "mermaid"}
    }
    assert pages == {*PRINTED, "tutorial"}


@pytest.mark.slow
@pytest.mark.parametrize("page", PRINTED)
def test_a_guide(page):
    printed = follow(f"docs/{page}.md")
    assert [each for each in PRINTED[page] if each not in printed] == []
    for file in Path().glob("*.yaml"):  # Some are only for other machines.
        if "\nproblem:" in file.read_text():
            Plan.read(file)


def test_commands_for_other_machines_have_real_options():
    commands, checked = typer.main.get_command(app).commands, 0
    for page in ROOT.glob("docs/*.md"):
        for _, code in list_blocks(page.read_text()):
            lines = re.findall(r"(?m)^(?:exec )?dsbo (.*)", code) if NEEDS_MORE.search(code) else []
            for name, *arguments in map(shlex.split, lines):
                commands[name].make_context(name, arguments)
                checked += 1
    assert checked > 8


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
def test_the_tutorials_sites_share_no_table_and_reach_one_result():
    printed = follow("docs/tutorial.md")
    shown = re.search(r"(?s)```text\n(.*?)```", (ROOT / "docs/tutorial.md").read_text())[1]
    for line in shown.splitlines():
        assert line.removesuffix(" ...") in printed

    sites = ("north", "south", "west")
    assert sorted(Path("study").rglob("pumps.csv")) == [
        Path("study", s, "pumps.csv") for s in sites
    ]
    assert not list(Path("study/coordinator").rglob("*.csv"))
    results = [Path("study", site, "out/nodes", site) for site in sites]
    assert result_bytes(results[0]) == result_bytes(results[1]) == result_bytes(results[2])
    assert "certificate: valid for west" in printed
    assert len(Path("study/west/predictions.csv").read_text().splitlines()) == 6
    assert "Did joining help west?" in printed and "may have been fitted" not in printed
    assert " alone (" in Report("study/west/out/nodes/west/private").text
    assert summary_of("study/west/scores/nodes/west")["models"][0]["metrics"]["test_accuracy"] > 0.7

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
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
