import os
import subprocess
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tests share the cores
# These libraries report to their makers from the background, even through a test's own proxy.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1"
)
if "DSBO_DATA_DIR" in os.environ:  # each test has its own working directory
    os.environ["DSBO_DATA_DIR"] = str(Path(os.environ["DSBO_DATA_DIR"]).absolute())

import psutil
import pytest
from hypothesis import settings

import dsbo
from tests.support.http_proxy import HttpProxy
from tests.support.processes import DSBO

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_user_state(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the developer's own state."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("user-state")))
        yield


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tmp_path):
    """`dsbo.run`, quietly, in the simulator unless told otherwise."""
    numbers = count()

    def run(source, backend="sim", **options):
        options.setdefault("out", tmp_path / f"out-{next(numbers)}")
        options["overrides"] = {"report": False} | options.get("overrides", {})
        return dsbo.run(source, backend=backend, quiet=True, **options)

    return run


@pytest.fixture
def http_proxy(monkeypatch):
    """A proxy on loopback. No variable of the machine's own names another, or exempts a host."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with HttpProxy(("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def spawn():
    """Starts `dsbo ...` in the background, and ends whatever is left of it afterwards."""
    started = []

    def spawn(*arguments, **options):
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([*DSBO, *map(str, arguments)], **pipes | options))
        return started[-1]

    yield spawn
    for process in started:
        if process.poll() is None:
            for member in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.kill()
        process.wait()
