"""What a run left in its directory."""

import csv
import io
import json
from pathlib import Path

import torch
from safetensors.torch import load_file

from dsbo_node.engine.state.tensor_files import read_result
from launcher.commands.predict import write_predictions
from tests.support.processes import wait_until


def metrics_of(out):
    path = Path(out, "metrics.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def wait_for_round(out, done):
    wait_until(lambda: any(line["round"] >= done for line in metrics_of(out)))


def summary_of(out):
    return json.loads(Path(out, "summary.json").read_text())


def card(out, name):
    return json.loads(Path(out, "nodes", name, "node.json").read_text())


def pids(out):
    return [json.loads(path.read_text())["pid"] for path in Path(out).glob("nodes/*/node.json")]


def result_bytes(out):
    return Path(out, "result.safetensors").read_bytes()


def final_state(out, done, names=None):
    """The algorithm's tensors with an agent axis, from the nodes' or the simulator's checkpoint."""
    folders = [Path(out, "nodes", name) for name in names] if names else [Path(out)]
    files = [load_file(f / "private" / f"checkpoint-{done}.safetensors") for f in folders]
    return {
        key.removeprefix("state."): torch.cat([file[key] for file in files])
        for key in files[0]
        if key.startswith("state.") and files[0][key].dim()
    }


def predictions(folder, file, trust_code=False, **options):
    write_predictions(Path(folder), Path(file), Path("predicted.csv"), options, trust_code)
    text = Path("predicted.csv").read_text("utf-8-sig")
    Path("predicted.csv").unlink()
    return list(csv.DictReader(io.StringIO(text)))


def schema_of(result):
    return read_result(result.path / "result.safetensors")[1]


def contents(folder):
    """Every file that holds work, by its path."""
    fleeting = ("node.log", "node.json", "token", ".lock")
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name not in fleeting}


def log_of(out, name):
    path = Path(out, "nodes", name, "private", "node.log")
    return path.read_text() if path.exists() else ""


def checkpoints_of(folder):
    paths = Path(folder).glob("private/checkpoint-*")
    return sorted(int(path.stem.partition("-")[2]) for path in paths)
