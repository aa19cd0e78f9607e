from dsbo_node.config.topology import Topology
from dsbo_node.graph.timetable import Timetable
from dsbo_node.lifecycle.recovery import Inventory, Lineage
from dsbo_node.lifecycle.succession import plan_succession

TIMETABLE = Timetable(Topology(nodes=list("abc"), kind="ring"), ["ab", "bc", "ac"], 1000)


def holding(name, done, committed=None, result=0, **lineage):
    lineages = {done: Lineage(**{"term": 2, "members": ("a", "b", "c")} | lineage)}
    marker = done if committed is None else committed
    known = {"lineages": lineages, "term": 2, "since": 0, "settled": marker}
    return Inventory(name, {done: 1}, result, marker, **known)


def plan(*inventories):
    return plan_succession(inventories, TIMETABLE, has_absence=True)


def test_a_folder_of_another_try_is_refused_though_its_term_is_higher():
    stranger = holding("a", 40, term=7, attempt=1)
    assert plan(stranger, holding("b", 900), holding("c", 900)).culprits == ("a",)


def test_a_run_without_markers_goes_on_from_its_result_and_never_silently_from_round_0():
    assert plan(*(holding(name, 20, 0, result=20) for name in "ab")).resumption.round == 20
    torn = (Inventory(name, {20: None}, committed=20, since=0) for name in "ab")
    assert "no node here has an intact checkpoint" in plan(*torn).reason


def test_nobody_joins_a_run_that_is_over():
    members = (holding(name, 1000, members=("a", "b"), is_last=True) for name in "ab")
    assert plan(*members, Inventory("c", {})).resumption.view.members == ("a", "b")
