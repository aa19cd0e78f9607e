"""What a launcher adds under `absence`."""

from dsbo_node.lifecycle.engine_events import RunStarted
from dsbo_node.lifecycle.launcher_messages import HostLost, NodeExited, SpawnNode
from dsbo_node.lifecycle.supervisor import HostMessageReceived, Supervisor
from dsbo_node.planning.plan import Plan
from tests.support.builders import small


def supervisor(**options):
    plan = Plan.read(small(list("abc"), absence={"after": "1s"}, max_restarts=2))
    return Supervisor(
        plan.run, {"host": list("abc")}, membership_schedule=plan.membership_schedule, **options
    )


def restarts(supervisor, name):
    actions = supervisor.handle(HostMessageReceived(name, NodeExited(-9)), 0.0)
    return [action for action in actions if isinstance(action, SpawnNode)]


def test_a_node_that_keeps_crashing_leaves_the_others_their_restarts():
    launcher = supervisor()
    assert [len(restarts(launcher, name)) for name in "cccab"] == [1, 1, 0, 1, 1]
    assert not launcher.has_failed


def test_a_launchers_run_is_new_only_until_it_has_started():
    launcher = supervisor(is_new_run=True)
    assert restarts(launcher, "a") == [SpawnNode("a", is_new_run=True)]
    launcher.handle(HostMessageReceived("a", RunStarted(0, 0, {})), 0.0)
    assert restarts(launcher, "a") == [SpawnNode("a", is_new_run=False)]


def test_a_lost_hosts_last_words_reach_the_terminal_but_not_the_other_sites():
    decisions = supervisor().handle(HostMessageReceived("a", HostLost("KeyError: 'Ada'")), 0.0)
    abort, end = decisions
    assert "Ada" in str(end.ending.failure.to_error())
    assert "Ada" not in repr(abort) + end.ending.public_error
    assert "the process for a has ended" in abort.failure.cause
