"""`make reference` fills the marked parts of docs/reference.md from the code.

Commands and Python names come whole from their help and their docstrings. A table of keys gets its
keys and defaults from the models, and keeps the meanings that the page has for them.
"""

import inspect
import json
import re
from functools import cached_property
from pathlib import Path

import typer

import dsbo
from dsbo_node.config import (
    algorithms,
    compression,
    data,
    early_stopping,
    fleet,
    fold,
    membership,
    privacy,
    problem,
    run,
    ssh,
    table_files,
    timeouts,
    topology,
)
from dsbo_node.graph import reading
from dsbo_node.problems.builtin.additive_tuning import AdditiveTuning
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.catalog import BUILT_IN
from launcher.cli.subcommands import app
from launcher.compare import settings as comparison
from tests.support.builders import ROOT

PAGE = ROOT / "docs" / "reference.md"
# For each table of keys, these are the names that can be chosen in it, with their classes.
TABLES = {
    "run": [("", run.Run)],
    "topology": [("", topology.Topology)],
    "graph file": [("", reading._GraphFileSettings)],
    "node": [("", topology.NodeSettings)],
    "device": [("", fleet.DeviceProfile)],
    "available": [("", fleet.AvailabilitySettings)],
    "link": [("", fleet.LinkProfile)],
    "away and views": [("away", membership.AwayPeriod), ("views", membership.RecordedView)],
    "problem": [("", problem.ProblemSettings)],
    "params": [*BUILT_IN.items(), ("l2-tuning", WeightDecayTuning), ("l2-tuning", AdditiveTuning)],
    "data": [
        ("table", data.TableData),
        ("images", data.ImageFolders),
        ("synthetic", data.SyntheticData),
        ("mnist", data.BenchmarkImageData),
    ],
    "file": [("", table_files.TableFile)],
    "algorithm": [*algorithms.BUILT_IN_METHODS.items(), ("own", algorithms.OwnAlgorithmSettings)],
    "stop": [("", early_stopping.EarlyStoppingSettings)],
    "compression": [("", compression.Sparsification)],
    "privacy": [("", privacy.PrivacySettings)],
    "absence": [("", membership.AbsenceSettings)],
    "timeouts": [("", timeouts.Timeouts)],
    "tls": [("", run.TlsSettings)],
    "ssh": [("", ssh.SshSettings)],
    "fold": [("", fold.Fold)],
    "comparison": [("", comparison.ComparisonSettings)],
    "target and equal": [("target", comparison.MetricTarget), ("equal", comparison.CostLimit)],
}
DURATIONS = {timeouts.Timeouts, membership.AbsenceSettings, fleet.AvailabilitySettings}
CLASSES_WITH_MEMBERS = ("Result", "Evaluation", "Problem")


def list_defaults(kind):
    """Return each key of a model or of a problem's constructor, with its default as text."""
    if hasattr(kind, "model_fields"):
        required = {name for name, field in kind.model_fields.items() if field.is_required()}
        values = {
            field.alias or name: None if field.default_factory else field.default
            for name, field in kind.model_fields.items()
        }
        required = {kind.model_fields[name].alias or name for name in required}
    else:
        values = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
        required = {name for name, value in values.items() if value is inspect.Parameter.empty}
    if issubclass(kind, data.TableData):  # A file's keys have a table of their own.
        values = {k: v for k, v in values.items() if k not in table_files.Dialect.model_fields}
    return {
        key: "Required" if key in required else show(kind, value) for key, value in values.items()
    }


def show(kind, value):
    if value is None or isinstance(value, dict):
        return ""
    if kind in DURATIONS and isinstance(value, float):
        return f"`{value:g}s`"
    return f"`{value}`" if isinstance(value, str) else f"`{json.dumps(value)}`"


def write_keys(table, earlier):
    meanings = dict(re.findall(r"(?m)^\| `(\w+)` \|.*\| (.*) \|$", earlier))
    owners = TABLES[table]
    names = list(dict.fromkeys(name for name, _ in owners))
    defaults = {}
    for name, kind in owners:
        for key, default in list_defaults(kind).items():
            defaults.setdefault(key, {}).setdefault(name, default)
    rows = [["Key", "For", "Default", "Meaning"], ["---"] * 4]
    for key, by_name in defaults.items():
        texts = list(by_name.values())
        usual = max(texts, key=texts.count)
        others = [f"{text or 'none'} for {name}" for name, text in by_name.items() if text != usual]
        takers = "All" if len(by_name) == len(names) else ", ".join(by_name)
        rows.append(
            [f"`{key}`", takers, "; ".join(filter(None, [usual, *others])), meanings.get(key, "")]
        )
    if len(names) == 1:
        rows = [[key, *rest] for key, _, *rest in rows]
    return format_table(rows)


def write_commands():
    parts = []
    for name, command in typer.main.get_command(app).commands.items():
        usage, rows = f"dsbo {name}", [["Argument", "Meaning"], ["---"] * 2]
        for each in command.params:
            if getattr(each, "hidden", False):
                continue
            if each.param_type_name == "argument":
                label = each.name.upper()
                usage += f" {label}" if each.required else f" [{label}]"
            else:
                label = each.opts[0] + ("" if each.is_flag else f" {each.metavar or 'VALUE'}")
            default = "" if each.default in (None, False, Path()) else f" Default: {each.default}."
            rows.append([f"`{label}`", (each.help or "") + default])
        parts.append(f"**`{usage}`** {summarise(command.help)}\n\n{format_table(rows)}")
    return "\n".join(parts)


def write_python():
    rows = [["Name", "Meaning"], ["---"] * 2]
    for name in dsbo.__all__:
        public = getattr(dsbo, name)
        is_called = inspect.isfunction(public) or name in (
            "Result",
            "Evaluation",
            "Data",
            "Variable",
        )
        rows.append([f"`{name}{sign(public) if is_called else ''}`", summarise(public.__doc__)])
        members = vars(public) if name in CLASSES_WITH_MEMBERS else {}
        for member, value in members.items():
            if member.startswith("_"):
                continue
            if inspect.isfunction(value):
                rows.append([f"`{name}.{member}{sign(value)}`", summarise(value.__doc__)])
            elif isinstance(value, property | cached_property):
                rows.append([f"`{name}.{member}`", summarise(value.__doc__)])
    return format_table(rows)


def sign(function):
    """Return the signature without `self` and without annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def summarise(docstring):
    return " ".join((docstring or "").partition("\n\n")[0].split())


def format_table(rows):
    return "".join(f"| {' | '.join(cell.replace('|', '/') for cell in row)} |\n" for row in rows)


def fill(text):
    def fill_part(found):
        name, earlier = found.groups()
        write = {"commands": write_commands, "python": write_python}.get(name)
        return f"<!-- {name} -->\n{write() if write else write_keys(name, earlier)}<!-- end -->"

    return re.sub(r"(?s)<!-- ([\w ]+) -->\n(.*?)<!-- end -->", fill_part, text)


if __name__ == "__main__":
    PAGE.write_text(fill(PAGE.read_text()))
