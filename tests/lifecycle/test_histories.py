"""Seeded histories of faults, through the real lifecycle. `world.py` has what must hold."""

from collections import Counter

import pytest

from dsbo_node.lifecycle import inputs, recovery
from dsbo_node.lifecycle.state_machine import Lifecycle
from dsbo_node.summaries import inventory
from tests.lifecycle import world as model
from tests.lifecycle.world import ROUNDS, World

FAULTS = [
    *["kill", "tear", "empty_folder", "duplicate", "stop"] * 2,
    *["kill_for_good", "stale_folder", "cut", "stop_at_once", "slow_round"],
    *["empty_majority", "crash_loop"],
]


def live_through(seed):
    world = World(seed)
    world.launch(supervised=seed % 3 == 0)
    for _ in range(world.random.randint(1, 5)):
        for _ in range(world.random.randrange(25 * len(world.places))):
            world.step()
        if world.processes:
            fault = world.random.choice(FAULTS)
            world.seen[fault] += 1
            getattr(world, fault)(world.random.choice(world.processes))
    world.run_out()
    # Whatever happened, starting the nodes again with their folders finishes the run.
    world.looping = None
    world.launch(supervised=True)
    world.run_out()
    assert world.verdict.status == "finished", world.verdict
    return world.seen


def histories(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen += live_through(seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    return seen


@pytest.mark.parametrize("count", [500, pytest.param(10_000, marks=pytest.mark.slow)])
def test_no_history_loses_a_committed_round_or_ends_without_a_verdict(count):
    seen = histories(range(count))
    outcomes = ["finished", "stopped", "failed", "folder refused", "duplicate refused"]
    assert all(seen[each] > count / 50 for each in [*FAULTS, *outcomes, "rounds repeated"]), seen


@pytest.mark.parametrize(
    ("owner", "name", "broken", "found"),
    [
        (
            model,
            "find_obsolete_rounds",
            lambda rounds, _, now: [r for r in rounds if r != now],
            "deleted",
        ),
        (inventory.FolderInventory, "proves_a_start", False, "an empty folder was let in"),
        (recovery.Resumption, "keeps_result", lambda *_: False, "replaced by an older"),
        (Lifecycle, "_check_links", lambda _: [], "no verdict"),
    ],
)
def test_the_histories_notice_a_broken_rule(monkeypatch, owner, name, broken, found):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=found):
        histories(range(3000))


@pytest.mark.parametrize("seed", range(3))
def test_a_stop_waits_for_slow_rounds_and_takes_effect_at_the_next(seed):
    for number in range(100 * seed, 100 * seed + 100):
        world = World(number)
        world.launch(supervised=False)
        processes = list(world.processes)
        while not all(process.done for process in processes):
            world.step()
        for process in processes:
            process.tell(inputs.StopRequested())
        furthest = max(process.done for process in processes)
        for _ in range(100):  # a round of 200 s, while signals travel
            world.tick(2.0)
            for process in processes:
                for peer in [peer for peer, link in process.links.items() if link[1]]:
                    process.receive(peer)
        world.run_out()
        (kept,) = {process.ending.saved for process in processes}
        assert kept.has_result
        assert furthest <= kept.checkpoint <= min(furthest + 1, ROUNDS)
