"""Commands import only what they need, and say how far long work is."""

import gc
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from dsbo_node.common import progress
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.common.progress import listen_to_progress, track
from launcher.report.writer import write_reports
from launcher.terminal.work_progress import show_progress
from tests.support.builders import clinics, write
from tests.support.processes import cli


@pytest.mark.parametrize(("model", "reader"), [("linear", "coefficients"), ("auto", "curves")])
def test_reports_and_weights_need_neither_torch_nor_matplotlib(run, tmp_path, model, reader):
    run(clinics(tmp_path, model, rounds=5), out="out")
    script = f"""
import sys, dsbo
from launcher.cli.subcommands import app
app(["report", "out"], standalone_mode=False)
assert len(dsbo.Result("out").{reader}(node="a")) > 3
sys.exit(", ".join({{"torch", "matplotlib"}} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "How this site differs" in Path("out/nodes/a/private/report.html").read_text()
    assert not Path("out/figures").exists()


def test_the_collector_is_left_as_it_was():
    with pytest.raises(ImportError), without_garbage_collection():
        with without_garbage_collection():
            pass
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
    assert gc.get_freeze_count() == 0


def test_short_work_is_silent_and_long_work_is_not_chatty(monkeypatch):
    now, heard = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with listen_to_progress(heard.append):
        for _ in track(range(10), "reading files"):
            now[0] += 0.5
    list(track(range(10), "unheard"))
    assert list(map(str, heard)) == ["reading files: 40%", "reading files: 80%"]


def test_a_log_gets_lines_on_standard_error(run, tmp_path, monkeypatch, capsys):
    out = run(clinics(tmp_path, "linear", rounds=2)).path
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    for quiet, expected in ((False, "writing the sites' reports: 0%\n"), (True, "")):
        capsys.readouterr()
        with show_progress(quiet):
            write_reports(out)
        assert capsys.readouterr() == ("", expected)


def test_a_terminal_gets_a_bar_and_a_pipe_only_the_output():
    script = """
import time
from dsbo_node.common import progress
from launcher.terminal.work_progress import show_progress
progress.QUIET_SECONDS = 0
with show_progress():
    for number in progress.track(range(2), "predicting"):
        print(number)
        time.sleep(0.3)
"""
    reading_end, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], stderr=terminal, env=environment
    )
    drawn = os.read(reading_end, 2**16).decode()
    os.close(terminal)
    os.close(reading_end)
    assert printed == b"0\n1\n"
    assert "predicting" in drawn and "\x1b[" in drawn


def test_a_node_tells_its_log_and_its_launcher_how_far_it_has_loaded(tmp_path):
    Path("hooks").mkdir()
    Path("hooks/sitecustomize.py").write_text(
        "from dsbo_node.common import progress\nprogress.QUIET_SECONDS = 0\n"
    )
    path = os.pathsep.join([str(tmp_path / "hooks"), *sys.path])
    file = write(tmp_path, clinics(tmp_path, "linear", rounds=2, rows=13_000))
    done = cli("run", file, "--out", "out", env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 0, done.stderr
    assert " is encoding rows: 0%" in done.stdout
    assert 'event="encoding rows" done=0%' in Path("out/nodes/b/private/node.log").read_text()
