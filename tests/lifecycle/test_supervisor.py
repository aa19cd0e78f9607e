"""What a launcher adds under `absence`."""

from dsbo_node.events import Started
from dsbo_node.lifecycle.supervisor import Reported, Supervisor
from dsbo_node.messages import Exited, Spawn
from dsbo_node.plan import Plan
from tests.support.builders import small


def supervisor(**options):
    plan = Plan.read(small(list("abc"), absence={"after": "1s"}, max_restarts=2))
    return Supervisor(plan.run, {"host": list("abc")}, timetable=plan.timetable, **options)


def restarts(supervisor, name):
    decisions = supervisor.handle(Reported(name, Exited(-9)), 0.0)
    return [decision for decision in decisions if isinstance(decision, Spawn)]


def test_a_node_that_keeps_crashing_leaves_the_others_their_restarts():
    launcher = supervisor()
    assert [len(restarts(launcher, name)) for name in "cccab"] == [1, 1, 0, 1, 1]
    assert not launcher.has_failed


def test_a_launchers_run_is_new_only_until_it_has_started():
    launcher = supervisor(is_new_run=True)
    assert restarts(launcher, "a") == [Spawn("a", is_new_run=True)]
    launcher.handle(Reported("a", Started(0, 0, {})), 0.0)
    assert restarts(launcher, "a") == [Spawn("a", is_new_run=False)]
