"""Compares the estimate of the hypergradient with implicit differentiation."""

from dsbo_node.engine.numerics import process_settings
from dsbo_node.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.problems.second_order import NoSecondDerivative
from launcher.sim.dry_run import set_up_all_agents
from launcher.sim.exact_solver import ExactSolver, NotSolvedError
from launcher.terminal.console import Console

ROUGH_ESTIMATE = 0.25
FINER = 100  # times α, to tell the bias of a small α from a wrong gradient


def check_hypergradient(plan: Plan, alpha: float, console: Console) -> str:
    """At the starting x, in float64, on all rows, with both inner problems solved exactly."""
    exact = plan.with_settings(dtype="float64")
    with process_settings(exact.run):
        setup = set_up_all_agents(
            exact, choose_release_policy(exact, ledger_path=None), console.warn
        )
        try:
            solver, x, y = ExactSolver(setup), setup.start.x, setup.start.y
            truth, estimate = (
                solver.compute_hypergradient(x, y),
                solver.compute_penalty_estimate(x, y, alpha),
            )
            is_rough = (estimate - truth).norm() > ROUGH_ESTIMATE * truth.norm()
            finer = solver.compute_penalty_estimate(x, y, FINER * alpha) if is_rough else estimate
        except NotSolvedError as error:
            return f"not checked: {error}"
        except NoSecondDerivative as error:
            return f"not checked: {error.cause}"
    if truth.norm() < 1e-12:
        return (
            f"the hypergradient is zero at the start; its estimate has norm {estimate.norm():.2g}"
        )
    gap, finer_gap = (float((each - truth).norm() / truth.norm()) for each in (estimate, finer))
    verdict = f"the estimate at α = {alpha:g} is within {gap:.2%} of implicit differentiation"
    if not is_rough:
        return verdict
    if finer_gap > ROUGH_ESTIMATE:
        console.warn(
            f"the hypergradient estimate is {gap:.0%} off, and a larger α does not mend it; "
            "check any closed-form gradients, and that g is strongly convex in y"
        )
    elif plan.run.algorithm.given_alpha:  # an automatic one is meant to be moderate
        console.warn(f"the hypergradient estimate is {gap:.0%} off; raise algorithm.alpha")
    return f"{verdict}, and at α = {FINER * alpha:g} within {finer_gap:.2%}"
