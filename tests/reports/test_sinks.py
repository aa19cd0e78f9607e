"""`log_to` and `callback`, across rollbacks."""

import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pytest

from dsbo import InputError
from dsbo_node.files.durable_storage import write_json
from dsbo_node.lifecycle.engine_events import CheckpointCommitted, ModelEvaluated, RunStarted
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import MetricsFile
from launcher.sinks.evaluation_deduplicator import EvaluationDeduplicator
from tests.support.builders import PROBLEMS, small, write
from tests.support.outputs import card, log_of, metrics_of, summary_of, wait_for_round
from tests.support.processes import alive, wait_until

# Checkpoints are rare, so each kill undoes several evaluations.
HELD = {"name": f"{PROBLEMS / 'algorithms.py'}:Held", "rounds": 400, "batch_size": 8}
KILLABLE = small(algorithm=HELD, eval_every=10, checkpoint_every=100)


def hold_at(*rounds):
    for done in rounds:
        Path(f"hold-{done}").touch()


def from_tensorboard(folder, name):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(Path(folder, "tensorboard"))).Reload().Scalars(name)
    return [(event.step, event.value) for event in events]


@pytest.mark.slow
def test_the_readers_get_each_evaluation_once_from_a_run_killed_twice(spawn, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    file = write(tmp_path, KILLABLE | {"log_to": ["tensorboard", "mlflow"]})
    hold_at(145, 245)
    launcher = spawn("run", file, "--out", "out")
    wait_for_round("out", 140)
    os.kill(card("out", "node-0")["pid"], signal.SIGKILL)
    Path("hold-145").unlink()
    wait_for_round("out", 240)
    wait_until(Path("out/mlflow.json").exists)
    wait_until(Path("out/tensorboard").exists)
    wait_until(lambda: len(from_tensorboard("out", "round")) == 21)
    everyone = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children(True)]
    for process in everyone:
        process.kill()
    wait_until(lambda: not any(alive(process.pid) for process in everyone))
    assert (from_tensorboard("out", "round")[-1][0], metrics_of("out")[-1]["round"]) == (200, 240)
    Path("hold-245").unlink()
    assert spawn("run", file, "--out", "out", "--resume").wait() == 0
    log = log_of("out", "node-1")
    assert log.count("event=evaluated") > log.count("event=started") + 41  # rounds were repeated

    client = mlflow.MlflowClient()
    (logged,) = client.search_runs([client.get_experiment_by_name("dsbo").experiment_id])
    assert (logged.info.status, logged.data.params["algorithm.name"]) == ("FINISHED", "Held")
    for name in ("val_loss", "seconds"):
        expected = [(line["round"], line[name]) for line in metrics_of("out")]
        assert [done for done, _ in expected] == list(range(0, 401, 10))
        history = client.get_metric_history(logged.info.run_id, name)
        assert sorted((metric.step, metric.value) for metric in history) == expected
        assert from_tensorboard("out", name) == [(r, np.float32(v)) for r, v in expected]


@pytest.mark.slow
def test_an_mlflow_run_that_a_kill_left_empty_gets_its_settings(run, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    client, out = mlflow.MlflowClient(), run(small()).path
    empty = client.create_run(client.create_experiment("dsbo")).info.run_id
    write_json(out / "mlflow.json", {"run_id": empty})
    for _ in range(2):
        run(small(log_to="mlflow"), out=out, resume=True)
    assert client.get_run(empty).data.params["algorithm.name"] == "dsgda-gt"
    assert client.get_run(empty).info.status == "FINISHED"


@pytest.mark.slow
def test_a_node_started_by_hand_logs_into_its_own_folder(spawn, tmp_path):
    file = write(tmp_path, small(2, log_to="tensorboard"))
    nodes = [spawn("node", file, "--name", f"node-{i}", "--out", "out") for i in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert [step for step, _ in from_tensorboard("out/nodes/node-1", "val_loss")] == [0, 20, 40, 60]


def test_a_broken_store_costs_a_warning_and_a_resume_fills_it(run, capsys):
    out = run(small()).path
    (out / "tensorboard").write_text("in the way")
    run(small(log_to="tensorboard"), out=out, resume=True)
    assert capsys.readouterr().err.count("cannot log to tensorboard") == 1
    (out / "tensorboard").unlink()
    run(small(log_to="tensorboard"), out=out, resume=True)
    assert [step for step, _ in from_tensorboard(out, "val_loss")] == [0, 20, 40, 60]


class Unavailable(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503)

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_server_that_is_unavailable_costs_a_warning_and_not_minutes_of_retries(spawn, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # With so many retries, a command that waited for the client would never end.
        variables = {
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{server.server_port}",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "9",
        }
        file = write(tmp_path, small(log_to="mlflow"))
        command = spawn("run", file, "--backend", "sim", "--out", "out", env=os.environ | variables)
        said = command.communicate(timeout=120)[1]
        server.shutdown()
    assert (command.returncode, summary_of("out")["status"]) == (0, "finished")
    assert said.count("cannot log to mlflow: its server has accepted nothing") == 1


def test_a_missing_extra_is_named_before_the_run(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"pip install '\.\[mlflow\]'"):
        run(small(log_to="mlflow"), out="out")
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_callback_gets_each_evaluation_once_although_it_kills_two_nodes(run):
    seen = []

    def callback(metrics):
        seen.append((metrics["round"], metrics["val_loss"]))
        if name := {140: "node-0", 260: "node-2"}.get(metrics["round"]):
            os.kill(card("out", name)["pid"], signal.SIGKILL)
            Path(f"hold-{metrics['round'] + 5}").unlink()

    hold_at(145, 265)
    result = run(KILLABLE, "local", out="out", callback=callback)
    assert log_of("out", "node-1").count("event=started") == 3
    assert seen == [(line["round"], line["val_loss"]) for line in result.metrics]


def test_a_callback_that_raises_stops_the_run_and_a_resume_gives_the_rest(run):
    def impatient(metrics):
        if metrics["round"] == 20:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(small(), out="out", callback=impatient)
    assert (summary_of("out")["status"], summary_of("out")["rounds"]) == ("stopped", 20)
    seen = []
    result = run(small(), out="out", resume=True, callback=seen.append)
    assert seen == result.metrics[2:]


def test_an_evaluation_that_other_members_redo_is_never_delivered():
    folder, seen = RunFolder(Path()), []
    plan = Plan.read(small(absence={"after": "5s"}))
    sink = EvaluationDeduplicator(
        plan, folder, seen.append, wait_for_checkpoint=False, include_earlier=True
    )
    kept, undone, redone = ({"round": r, "members": n} for r, n in ((0, 3), (5, 3), (5, 2)))
    MetricsFile(folder.metrics).replace([kept])
    for event in (
        *(
            RunStarted(0, 0, {}),
            ModelEvaluated(kept),
            CheckpointCommitted(3, 0),
            ModelEvaluated(undone),
        ),
        *(RunStarted(3, 3, {}), ModelEvaluated(redone), CheckpointCommitted(6, 0)),
    ):
        sink(event)
    MetricsFile(folder.metrics).replace([kept, redone, {"round": 10}])  # and there the run failed
    sink.close()
    assert seen == [kept, redone]
