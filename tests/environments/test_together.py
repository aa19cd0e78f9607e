"""One run that touches most of the libraries, for environments with other versions of them."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support.builders import NORTH, SOUTH, sites, write
from tests.support.pages import Report
from tests.support.processes import cli

NEIGHBOURS = ("flwr", "mlflow", "transformers")


def test_tables_under_tls_give_a_report_and_predictions(tmp_path):
    file = write(tmp_path, sites([NORTH, SOUTH]) | {"tls": {"path": "certs"}})
    for command in (["certs", file], ["run", file, "--out", "out"], ["predict", "out", "a.csv"]):
        done = cli(*command)
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert len(done.stdout.splitlines()) == len(NORTH.splitlines())
    assert "Coefficients" in Report("out").text


@pytest.mark.skipif(not all(map(importlib.util.find_spec, NEIGHBOURS)), reason="needs Flower")
def test_it_runs_in_one_process_with_flower_mlflow_and_transformers(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    write(tmp_path, sites([NORTH, SOUTH]) | {"log_to": "mlflow", "report": False})
    script = (
        "import flwr.server, mlflow, transformers, dsbo; transformers.AutoModel; "
        "dsbo.run('run.yaml', quiet=True); "
        "print(mlflow.search_runs(experiment_names=['dsbo'])['metrics.round'].item())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "10.0"
