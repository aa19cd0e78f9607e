"""Keeps a private run within its sites' budgets, across recoveries and changes of view."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.rounds import RoundRunner
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.views.attendance import Attendance
from dsbo_node.errors import InputError
from dsbo_node.folders import MOST_SCORED_AGENTS, PRIVACY, RunFolder
from dsbo_node.privacy.curator import Curator
from dsbo_node.privacy.disclosures import Disclosure, disclosing
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.storage import write_json


def require_whole_ledger(
    ledger: PrivacyLedger, saved: Snapshot | None, name: str, has_been: bool
) -> None:
    """A site that has forgotten what it spent would spend it again."""
    fewest = saved.get("releases") if saved else int(has_been)
    if len(ledger) < fewest:
        raise InputError(
            f"{name} has lost all or part of its privacy ledger, so it cannot go on with this run; "
            "put the newest one back, or leave the site out"
        )


def limit_rounds(runner: RoundRunner, attendance: Attendance, warn: Warn) -> None:
    """To what every member can pay for. Call it whenever a view begins."""
    setup = runner.stage.setup
    course = zlib.crc32(json.dumps([attendance.graph, attendance.views]).encode())
    for curator in setup.curators:
        curator.course = course
    steps = min(curator.steps_left(runner.draws) for curator in setup.curators)
    with disclosing(Disclosure.PROGRESS), runner.off_the_clock():
        steps = runner.stage.transport.merge(steps, min)
    last = runner.last_affordable_round = runner.done + steps // setup.run.algorithm.private_steps
    if last < setup.run.algorithm.rounds and not attendance.views:
        message = f"the privacy budget lasts only until round {last:,}, where the run will end"
        warn(RunWarning(WarningKind.BUDGET_ENDS_EARLY, message))


def most_spent(curators: Sequence[Curator], transport: Transport) -> dict[str, float]:
    """At any site. `curators` are this process's, with those of the simulator's absent devices."""
    spent = [curator.spent() for curator in curators]
    own = [max(each.epsilon for each in spent), max(each.delta for each in spent)]
    with disclosing(Disclosure.PROGRESS):
        epsilon, delta = transport.merge(own, lambda a, b: [*map(max, a, b)])
    return {"epsilon": epsilon, "delta": delta}


def write_statements(curators: Sequence[Curator], folder: RunFolder) -> None:
    """With all that another accountant needs to check the figure."""
    for curator in curators if len(curators) <= MOST_SCORED_AGENTS else ():
        used = curator.used()
        releases = {
            split: {use: asdict(replace(each, count=used[use])) for use, each in own.items()}
            for split, own in curator.schedule.items()
        }
        statement = {
            "budget": asdict(curator.budget),
            "spent": asdict(curator.spent()),
            "releases": releases,
        }
        write_json(folder.node(curator.site).private / PRIVACY, statement)
