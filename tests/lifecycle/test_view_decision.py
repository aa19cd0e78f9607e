from dataclasses import replace

from dsbo_node.config.topology import Topology
from dsbo_node.graph.membership_schedule import MembershipSchedule
from dsbo_node.lifecycle.view_decision import decide_view
from dsbo_node.summaries.inventory import CheckpointLineage, FolderInventory, digest_views

TIMETABLE = MembershipSchedule(Topology(nodes=list("abc"), kind="ring"), ["ab", "bc", "ac"], 1000)


def holding(name, done, committed=None, result=0, **lineage):
    lineages = {done: CheckpointLineage(**{"term": 2, "members": ("a", "b", "c")} | lineage)}
    marker = done if committed is None else committed
    known = {"lineages": lineages, "term": 2, "first_term": 0, "settled_round": marker}
    return FolderInventory(name, {done: 1}, result, marker, **known)


def plan(*inventories):
    return decide_view(inventories, TIMETABLE, has_absence=True)


def test_a_folder_of_another_try_is_refused_though_its_term_is_higher():
    stranger = holding("a", 40, term=7, attempt=1)
    assert plan(stranger, holding("b", 900), holding("c", 900)).refused_nodes == ("a",)


def test_a_run_without_markers_goes_on_from_its_result_and_never_silently_from_round_0():
    assert plan(*(holding(name, 20, 0, result=20) for name in "ab")).resumption.round == 20
    torn = (FolderInventory(name, {20: None}, committed_round=20, first_term=0) for name in "ab")
    assert "no node here has an intact checkpoint" in plan(*torn).reason


def test_nobody_joins_a_run_that_is_over():
    members = (holding(name, 1000, members=("a", "b"), is_last=True) for name in "ab")
    assert plan(*members, FolderInventory("c", {})).resumption.view.members == ("a", "b")


def test_a_checkpoint_that_only_a_leaving_node_still_holds_is_made_again():
    nodes = {"a": {}, "b": {}, "c": {"away": {"from": 41}}}
    membership_schedule = MembershipSchedule(
        Topology(nodes=nodes, kind="ring"), ["ab", "bc", "ac"], 1000
    )
    earlier = holding("c", 20).lineages

    def with_round_40(name, stamp):
        lineages = earlier | ({40: earlier[20]} if stamp else {})
        return replace(holding(name, 40), checkpoints={20: 1, 40: stamp}, lineages=lineages)

    folders = [with_round_40("a", None), with_round_40("b", None), with_round_40("c", 1)]
    assert decide_view(folders, membership_schedule, has_absence=True).resumption.round == 20


def after(views, name, done, term):
    return holding(name, done, term=term, view_digests=digest_views(views))


def test_a_fork_refuses_the_smaller_side_or_the_one_that_is_not_running():
    longer = after([{"from": 21, "left": ["a"]}], "b", 150, term=2)
    shorter = [after([{"from": 21, "left": ["b"]}], name, 60, term=3) for name in "ac"]
    refusal = plan(longer, *shorter)
    assert refusal.refused_nodes == ("b",)
    assert "round 150 at b, and another round 60 at a, c" in refusal.cause
    assert plan(replace(longer, has_taken_part=True), *shorter).refused_nodes == ("a", "c")
    # A commit that had not settled was given up, which is no fork.
    assert plan(replace(longer, settled_round=0), *shorter).resumption.round == 60


def test_rounds_that_restored_folders_only_repeat_give_way_to_the_later_ones():
    away, back = {"from": 1, "left": ["b"]}, {"from": 101, "joined": ["b"]}
    repeated = [after([away], name, 60, term=3) for name in "ac"]
    assert plan(after([away, back], "b", 150, term=2), *repeated).resumption.round == 150


def test_a_round_that_was_committed_again_outranks_the_terms_between():
    first = replace(after([], "a", 1000, term=1), commit_term=3)
    between = replace(after([{"from": 21, "left": ["a"]}], "c", 25, term=2), settled_round=0)
    assert plan(first, replace(first, name="b"), between).resumption.round == 1000


def test_empty_folders_begin_only_all_together_or_on_the_operators_word():
    b, c = FolderInventory("b", {}), FolderInventory("c", {})
    assert "start a, or if the run is new, start b, c with --new-run" in plan(b, c).reason
    assert plan(FolderInventory("a", {}), b, c).resumption.round == 0
    b, c = (replace(each, is_new_run=True) for each in (b, c))
    assert plan(b, c).resumption.view.members == ("b", "c")
    # The word does not stand in for a lost disk once the run has rounds.
    assert "new or damaged" in plan(holding("a", 20), c).reason
