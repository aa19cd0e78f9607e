"""Seeded histories with changes of view. `changing_world.py` has what must hold."""

from collections import Counter

import pytest

from dsbo_node.lifecycle import backoff, recovery, view_change, view_decision, view_tracker
from dsbo_node.lifecycle.state_machine import Lifecycle
from dsbo_node.run_directory.layout import FolderProgress
from dsbo_node.summaries.inventory import FolderInventory
from tests.lifecycle.changing_world import ChangingWorld, Disk

# These take several steps, and strike hardest at a run that is still whole.
LONG_FAULTS = ["restore_backup", "lose_disk_ahead", "empty_majority", "stop_in_recovery"]
FAULTS = [
    *["kill", "split", "heal", "slow_round"] * 2,
    *["kill_for_good", "break_one_link", "cut", "lose_disk", "tear", "stop", "crash_loop"],
]


def strike(world, fault):
    world.seen[fault] += 1
    getattr(world, fault)(world.random.choice(world.processes))


def live_through(seed):
    world = ChangingWorld(seed)
    world.launch(supervised=False)
    if seed % 2:
        world.say_that_the_run_is_new()
    faults = FAULTS + LONG_FAULTS if seed % 3 == 0 else FAULTS
    if seed % 3 == 0:
        strike(world, world.random.choice([*LONG_FAULTS, "stop_in_recovery"]))
    for _ in range(world.random.randint(2, 6)):
        for _ in range(world.random.randrange(35 * len(world.places))):
            world.step()
        if world.processes:
            strike(world, world.random.choice(faults))
        elif not world.has_result:
            world.check_gather()
            world.launch(supervised=False)
    world.later.clear()
    has_majority, checked_at = world.has_majority(), world.now
    world.run_out()
    world.check_gather()
    # A node's patience may have been about to run out.
    if has_majority and world.first_failure > checked_at + 5:
        world.seen["a majority was left"] += 1
        assert world.has_result, "a connected majority did not go on"
        world.seen["finished beside a crash loop"] += bool(world.seen["link refused"])
    world.looping = None
    world.heal(None)
    if not world.has_result or world.has_restored:
        finish(world)
    world.seen["a change of view"] += len(set(world.committed)) > 1
    return world.seen


def finish(world):
    """Start every node, and do as the refusals say."""
    for _ in range(len(world.places) + 1):
        world.refusals.clear()
        world.launch(supervised=False)
        world.run_out()
        world.check_gather()
        for name, ending in world.refusals:
            if ending.is_local_failure:
                world.put_disk(name, Disk())
            elif "move result.safetensors" in ending.failure.cause:
                world.top_result = 0
            else:
                assert not any(disk.work for disk in world.disks.values()), ending.failure.cause
                return
        if not world.refusals:
            break
    assert world.has_result, "the healed run did not finish"


def histories(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen += live_through(seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    return seen


# The 10,000 come in parts, so that the cores share them.
PARTS = [range(first, first + 2500) for first in range(0, 10_000, 2500)]


@pytest.mark.parametrize(
    "seeds", [range(250), *(pytest.param(part, marks=pytest.mark.slow) for part in PARTS)], ids=str
)
def test_one_group_goes_on_and_no_committed_view_is_undone(seeds):
    seen, count = histories(seeds), len(seeds)
    outcomes = ["without the first node", "caught up", "over fewer edges", "a majority was left"]
    assert all(seen[each] > count / 50 for each in [*FAULTS, *LONG_FAULTS, *outcomes, "damage"]), (
        seen
    )
    assert seen["a change of view"] > count / 3, seen
    rare = ["fork named", "finished beside a crash loop", "gathered past a folder with more lines"]
    assert all(seen[each] >= count / 250 for each in rare), seen


REMEMBERS, CHOOSE_CHECKPOINT = FolderInventory.remembers, view_decision._choose_checkpoint


def refusing_at_once(inventories, *others):
    """As if a folder that is alone with a result could tell that all checkpoints are gone."""
    if any(each.result_round for each in inventories) and not any(
        e.checkpoints for e in inventories
    ):
        return recovery.ResumeRefusal((), "it has a result but no checkpoints")
    return CHOOSE_CHECKPOINT(inventories, *others)


def ranked_by(*fields):
    return property(lambda progress: [getattr(progress, field) for field in fields])


BROKEN_RULES = {
    "a majority": (view_decision, "_check_majority", lambda *_: None, "a minority goes on|again"),
    "lost disks": (
        FolderInventory,
        "remembers",
        lambda inventory, term: bool(term) or REMEMBERS(inventory, term),
        "undone|two groups",
    ),
    "giving up": (view_change.ViewChangeProtocol, "report_absence", lambda *_: [], "no verdict"),
    "every node at round 0": (
        FolderInventory,
        "remembers",
        lambda inventory, term: not term or REMEMBERS(inventory, term),
        "the run began again",
    ),
    "forks": (view_decision, "find_settled_branches", lambda _: {}, "a node's work was replaced"),
    "the second agreement": (ChangingWorld, "await_all_marks", lambda *_: (), "undone|intact run"),
    "committing again": (ChangingWorld, "commits_again", lambda *_: False, "may be given up"),
    "a round before a stop": (Lifecycle, "_may_stop", True, "may be given up"),
    "crash loops": (
        backoff.LinkBackoff,
        "note_loss",
        lambda *_: False,
        "round in circles|no verdict",
    ),
    "a lost first folder": (
        view_decision,
        "_choose_checkpoint",
        refusing_at_once,
        "an intact run was refused",
    ),
    "the end in a shared folder": (
        view_tracker.ViewTracker,
        "is_left_out",
        lambda *_: False,
        "was over",
    ),
    "gather's result": (FolderProgress, "rank", ranked_by("metrics_lines"), "gather took"),
    "gather's term": (
        FolderProgress,
        "rank",
        ranked_by("result", "metrics_lines", "has_summary"),
        "gather took rounds that were given up",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_the_histories_notice_a_broken_rule(monkeypatch, rule):
    owner, name, broken, found = BROKEN_RULES[rule]
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=found):
        histories(range(10_000))
