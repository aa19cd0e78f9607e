"""This is the one place that decides whether a site's releases are exact or private."""

from pathlib import Path

from dsbo_node.engine.data_release.non_private import NonPrivateReleasePolicy
from dsbo_node.engine.hooks.release_hooks import ReleasePolicyWithHooks
from dsbo_node.planning.plan import Plan


def choose_release_policy(plan: Plan, ledger_path: Path | None) -> ReleasePolicyWithHooks:
    """Return the policy that the run file asks for. One policy serves one process's set-up.

    Args:
        plan: The run.
        ledger_path: Where a private run keeps its ledger. Give None only for a trial from which
            nothing is sent or stored, since what it spends is then forgotten.
    """
    if plan.run.privacy is None:
        return NonPrivateReleasePolicy()
    # An exact run need not load any of the private code.
    from dsbo_node.privacy.policy import PrivateReleasePolicy

    return PrivateReleasePolicy(plan, plan.run.privacy, ledger_path)
