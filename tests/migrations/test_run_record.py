"""A run.json of format 1 has keys that no longer exist, in its settings and in its identity."""

import json
from pathlib import Path

import pytest

from dsbo_node.common.errors import InputError
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.resuming import plan_for_resuming
from tests.support.builders import small

RECORD = Path("out/run.json")


def fleet(loss):
    nodes = {"offline": {"device": "phone"}, "b": {}}
    return Plan.read(small(topology={"kind": "path", "nodes": nodes, "links": {"loss": loss}}))


def store_in_format_1(plan, periods):
    plan.record(RECORD)
    record = json.loads(RECORD.read_text()) | {"format": 1}
    record["run"]["topology"]["nodes"]["offline"]["device"]["offline"] = periods
    record["identity"]["topology"] = "a digest that covered the periods"
    RECORD.write_text(json.dumps(record))


@pytest.mark.parametrize(("loss", "periods"), [(0, [{"rounds": 5, "start": 3}]), (0.1, [])])
def test_a_lossy_fleet_goes_on_without_its_offline_periods(loss, periods):
    store_in_format_1(fleet(loss), periods)
    assert plan_for_resuming(fleet(loss), RECORD).run == fleet(loss).run
    with pytest.raises(InputError, match="topology is"):
        plan_for_resuming(fleet(0.2), RECORD)


@pytest.mark.parametrize("guard", [True, False])
def test_a_table_loses_strict_and_clips_outliers_only_if_it_did(guard):
    topology = {"kind": "path", "nodes": {"a": {"data": "a.csv"}}}
    plan = Plan.read(small(topology=topology, data={"name": "table"}, guard=guard))
    plan.record(RECORD)
    record = json.loads(RECORD.read_text()) | {"format": 1}
    for key in ("wild_cells", "missing_indicators"):
        del record["run"]["data"][key], record["identity"][f"data.{key}"]
    record["run"]["data"]["strict"] = record["identity"]["data.strict"] = False
    RECORD.write_text(json.dumps(record))
    data = plan_for_resuming(plan, RECORD).run.data
    assert (data.wild_cells, data.missing_indicators) == ("clip" if guard else "keep", False)


def test_a_table_goes_on_although_it_listed_a_level_twice():
    topology = {"kind": "path", "nodes": {"a": {"data": "a.csv"}}}
    plan = Plan.read(small(topology=topology, data={"name": "table", "levels": {"y": ["a", "b"]}}))
    plan.record(RECORD)
    record = json.loads(RECORD.read_text()) | {"format": 1}
    record["run"]["data"]["levels"]["y"].append("a")
    record["identity"]["data.levels.y"].append("a")
    RECORD.write_text(json.dumps(record))
    assert plan_for_resuming(plan, RECORD).run.data.levels == {"y": ["a", "b"]}
