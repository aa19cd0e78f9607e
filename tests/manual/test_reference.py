"""The reference lists every command, key, Python name and metric, as the code has them."""

import re

import pytest

import dsbo
from dsbo_node.config.evaluation import EvaluationRun
from dsbo_node.config.privacy import NodePrivacyBudget
from dsbo_node.config.section import Section
from tests.manual import reference
from tests.support.builders import small
from tests.support.curved_tables import curved_sites
from tests.support.event_tables import event_sites

TEXT = reference.PAGE.read_text()
SHORT = {"algorithm.rounds": 10, "data.test_fraction": 0.2}


def test_the_generated_parts_are_current_and_each_row_has_a_meaning():
    assert reference.fill(TEXT) == TEXT, "run `make reference`"
    assert re.findall(r"(?m)^.*\|  \|$", TEXT) == []
    assert {*re.findall(r"<!-- ([\w ]+) -->", TEXT)} == {
        *reference.TABLES,
        "commands",
        "python",
        "end",
    }


def test_each_section_of_a_run_file_has_a_table():
    listed = {kind for owners in reference.TABLES.values() for _, kind in owners}
    covered = {base for kind in listed for base in kind.__mro__}
    # The command adds an evaluation's models, and a node's row names the two keys of its budget.
    covered |= {EvaluationRun, NodePrivacyBudget}
    sections = [Section]
    for section in sections:
        sections += section.__subclasses__()
    elsewhere = ("tests.", "launcher.descriptions.")  # A description is no part of a run file.
    assert {each for each in sections if not each.__module__.startswith(elsewhere)} <= covered


def list_unlisted(metrics):
    listed = set(re.findall(r"`(\w+)`", TEXT.partition("## Metrics")[2].partition("\n## ")[0]))
    affixes = r"^(val|holdout|test)_(trivial_)?|_(se|low|high)$"
    return [name for name in metrics if not {name, re.sub(affixes, "", name)} & listed]


@pytest.mark.parametrize(
    "make_settings",
    [
        *(lambda classes=classes: curved_sites(classes=classes) for classes in (0, 2, 3)),
        *(lambda task=task: event_sites(task) for task in ("counts", "survival")),
    ],
    ids=["regression", "two classes", "three classes", "counts", "survival"],
)
@pytest.mark.slow
def test_the_metrics_of_each_task_are_listed(run, make_settings):
    settings = make_settings()
    result = run(settings, overrides=SHORT)
    scores = dsbo.evaluate(settings, result, backend="sim", quiet=True).models[0]["metrics"]
    assert list_unlisted({*scores, *(name for line in result.metrics for name in line)}) == []


def test_the_metrics_of_experiments_are_listed(run):
    nodes = {"a": {}, "b": {}, "c": {"away": {"from": 30}}}
    topology = {"kind": "complete", "nodes": nodes, "devices": "phone"}
    settings = small(topology=topology, problem={"name": "data-cleaning"})
    lines = run(settings, overrides={"data.label_noise": 0.2}).metrics
    lines += run(small(true_hypergradient=True)).metrics
    assert list_unlisted({name for line in lines for name in line}) == []
