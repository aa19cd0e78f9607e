"""Turns an exception into an ending that has one cause for its site and one for everyone else."""

from dataclasses import replace

from dsbo_node.errors import explained
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.plan import Plan

_UNDER_PRIVACY = "it has failed; under privacy, only its own log has the cause"


def ending_after(error: BaseException, plan: Plan, origin: str = "") -> Ending:
    """Use this wherever rows may have been read. `origin` names the node that has failed.

    Under `privacy` even the kind of an error might tell of a row, so others learn nothing of it.
    """
    shown = explained(error, plan.source)
    censored = _UNDER_PRIVACY if plan.run.privacy else shown.public_message
    return replace(Ending.of(shown, origin), censored=censored)
