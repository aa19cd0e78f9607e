"""These checks refuse a plan that the simulator could run, but real nodes cannot."""

from dsbo_node.common.errors import InputError
from dsbo_node.config.class_references import IN_PROCESS
from dsbo_node.planning.plan import Plan


def require_distributable(plan: Plan) -> None:
    """Refuse a plan that uses something that only the simulator can do."""
    if plan.run.true_hypergradient:
        raise InputError(
            f"{plan.source}: true_hypergradient needs all rows in one place; use --backend sim"
        )
    if plan.graph.fleet.has_availability_patterns:
        raise InputError(
            f"{plan.source}: topology: `available` follows the simulator's clock; use "
            "--backend sim, and for real nodes its summary's views as topology.views"
        )
    _require_feasible_views(plan)
    for name in (plan.run.problem.name, plan.run.algorithm.name):
        if name.startswith(IN_PROCESS):
            raise InputError(f"nodes cannot import {name}; use backend='sim', or put it in a file")


def _require_feasible_views(plan: Plan) -> None:
    """Refuse a planned view in which no member has the model, or `absence` lacks a majority."""
    have_model = set(plan.graph.names)
    for done in plan.membership_schedule.rounds_done_at_changes:
        view = plan.membership_schedule.view_after(done)
        if done > 0:
            have_model.difference_update(view.fresh)
        if have_model.isdisjoint(view.members):
            raise InputError(
                f"{plan.source}: topology: no node stays for round {done + 1:,}, so none could "
                "pass the model on; keep one there, or use --backend sim"
            )
        if plan.run.absence and 2 * len(view.members) <= len(plan.graph):
            raise InputError(
                f"{plan.source}: absence: it needs more than half of the nodes, but round "
                f"{done + 1:,} has {len(view.members)}; remove it, or keep more nodes there"
            )
        have_model = set(view.members)


def require_no_hubs(plan: Plan, starter: str) -> None:
    """Refuse hubs to a `starter` that places the nodes itself, and gives each an address."""
    if hubs := list(plan.run.topology.hubs):
        raise InputError(
            f"{plan.source}: topology.nodes.{hubs[0]}: {starter} does not start a hub; start each "
            "node with `dsbo node`, or remove the hub"
        )


def require_tls(plan: Plan) -> None:
    """Refuse to expose nodes without TLS.

    Remote backends and deployments bring their own TLS, and do not call this.
    """
    nodes = plan.run.topology.nodes_and_hubs
    exposed = [name for name, node in nodes.items() if node.is_exposed]
    if exposed and not plan.run.tls and not plan.run.insecure:
        raise InputError(
            f"{plan.source}: tls: missing, but other machines can reach {exposed[0]}; "
            "run `dsbo certs` and add tls: {path: certs}, or say insecure: true"
        )
