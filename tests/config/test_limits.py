"""Input past a stated limit."""

from pathlib import Path

import pytest

from dsbo import InputError
from dsbo_node.planning.plan import Plan
from tests.support.builders import small

WIDE = {"name": "hyper-representation", "params": {"widths": [65536, 65536]}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"timeouts.silence": "60d"}, "timeouts.silence: expected at most 37d"),
        ({"algorithm.eta_z": 1e300}, "algorithm.eta_z: expected a size of at most"),
        ({"problem.params.log_l2": -1e300}, "log_l2: expected a size of at most"),
        ({"problem": WIDE}, "problem.params.widths: x and y have 4,295,"),
        ({"algorithm.batch_size": 2**24}, "more than any agent's rows"),
        ({"algorithm.batch_size": 70_000, "data.rows": 30_000}, "more than any agent's rows"),
        ({"topology.nodes": 1000, "data.rows": 10**6, "data.features": 100}, "× agents may be"),
    ],
)
def test_sizes_are_refused_before_they_are_spent(run, overrides, message):
    with pytest.raises(InputError, match=message):
        run(small(), overrides=overrides)


@pytest.mark.parametrize(
    "junk",
    [
        f"[{'1,' * 990_000}]",
        f"[&a [{'1,' * 990}], {'*a,' * 998}]",
    ],
    ids=["written out", "aliases"],
)
def test_very_many_values_are_refused(junk):
    Path("run.yaml").write_text(f"problem: {{name: l2-tuning, params: {{log_l2: {junk}}}}}")
    with pytest.raises(InputError, match="more than 200,000 values"):
        Plan.read("run.yaml")


@pytest.mark.slow
def test_a_graph_may_have_more_values_than_the_rest(tmp_path):
    edges = ",".join(f"[{a},{b}]" for a in range(400) for b in range(a))
    Path("net.yaml").write_text(f"nodes: {list(range(400))}\nedges: [{edges}]")
    assert len(Plan.read(small(topology="net.yaml")).graph.edges) == 79_800
