"""Runs dsbo and the MPI baseline as users would, and reads what they report."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dsbo
from dsbo_node.config.data import BenchmarkImageData
from dsbo_node.data.mnist import image_folder
from dsbo_node.run_directory.layout import RunFolder

CONFIGS = Path(__file__).parents[1] / "configs"
PEERS = Path(__file__).parents[1] / ".venv" / "peers"
LABEL_PEERS = PEERS.with_name("label-peers")
SEEDS = (0, 1, 2)
SIM = ("--backend", "sim")
SCRATCH = tempfile.TemporaryDirectory()


@contextmanager
def started(
    config: str | Path, settings: dict, *flags: str
) -> Iterator[tuple[subprocess.Popen, RunFolder]]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        command = [sys.executable, "-m", "launcher", "run", CONFIGS / config, "--out", out, *flags]
        for key, value in ({"report": False} | settings).items():
            command += ["--set", f"{key}={json.dumps(value)}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield process, RunFolder(out)
            finally:
                process.terminate()


def run(config: str | Path, settings: dict, *flags: str) -> list[dict]:
    with started(config, settings, *flags) as (process, folder):
        if process.wait():
            sys.exit(f"dsbo run {config} failed with {settings}")
        return folder.read_metrics()


def in_process(source: Path | dict, settings: dict, backend: str = "sim") -> dsbo.Result:
    """Its directory lasts as long as the benchmark does."""
    out, overrides = tempfile.mkdtemp(dir=SCRATCH.name), {"report": False} | settings
    return dsbo.run(source, backend=backend, overrides=overrides, out=out, quiet=True)


def wait_for_round(process: subprocess.Popen, folder: RunFolder, done: int, pause: float) -> None:
    while not any(line["round"] >= done for line in folder.read_metrics()):
        if process.poll() is not None:
            sys.exit("the run ended early")
        time.sleep(pause)


def mpi(*arguments: object, script: str = "mpi_mnist.py") -> list[dict]:
    if not shutil.which("mpirun"):
        sys.exit("the baseline needs Open MPI: apt install openmpi-bin, or brew install open-mpi")
    command = ["mpirun", "--oversubscribe", "-n", "8", "--mca", "pml", "ob1"]
    command += ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "127.0.0.0/8"]
    command += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    data = image_folder(BenchmarkImageData(name="mnist"))
    output = subprocess.check_output(
        [*command, sys.executable, Path(__file__).with_name(script), data, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    return [json.loads(line) for line in output.splitlines()]


def flower(*arguments: object) -> list[dict]:
    """In an environment of its own, so that its pinned libraries change none of our figures."""
    if not (python := PEERS / "bin" / "python").exists():
        sys.exit(f"Flower is not in {PEERS}; `make bench` puts it there")
    script, data = (
        Path(__file__).with_name("flower_mnist.py"),
        image_folder(BenchmarkImageData(name="mnist")),
    )
    output = subprocess.check_output(
        [python, script, data, *map(str, arguments)], stderr=subprocess.DEVNULL
    )
    return [json.loads(line) for line in output.splitlines()]


def first_at(lines: list[dict], accuracy: float, key: str = "test_accuracy") -> dict:
    never = {"round": float("inf"), "seconds": float("inf")}
    return next((line for line in lines if line[key] >= accuracy), never)


def show(label: str, figure: str, goal: str = "") -> None:
    print(f"{label:<58} {figure}{f'   (goal: {goal})' if goal else ''}", flush=True)


def show_row(label: str, *cells: str | float) -> None:
    """Print one line of a table."""
    texts = [cell if isinstance(cell, str) else f"{cell:.4f}" for cell in cells]
    print(f"{label:<21}" + "".join(f"{text:>14}" for text in texts), flush=True)
