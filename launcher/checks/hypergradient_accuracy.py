"""This module compares the penalty estimate of the hypergradient with implicit differentiation."""

from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.problems.oracles.second_order import NoSecondDerivativeError
from launcher.sim.dry_run import set_up_all_agents
from launcher.sim.exact_solver import ExactSolver, NotSolvedError
from launcher.terminal.console import Console

MAX_RELATIVE_ERROR = 0.25
# An estimate that is further off is tried again with α this many times larger. That tells the bias
# of a small α, which then shrinks, from a wrong gradient, which stays.
ALPHA_FACTOR = 100


def check_hypergradient(plan: Plan, alpha: float, console: Console) -> str:
    """Say how far off the estimate is at the starting x, and warn if it is far.

    Both sides are computed in float64 on all rows, with the inner problems solved exactly.
    """
    exact_plan = plan.with_settings(dtype="float64", mixed_precision=None)
    larger_alpha = ALPHA_FACTOR * alpha
    with process_settings(exact_plan.run):
        release = choose_release_policy(exact_plan, ledger_path=None)
        setup = set_up_all_agents(exact_plan, release, console.warn)
        start = setup.start
        try:
            solver = ExactSolver(setup)
            truth = solver.compute_hypergradient(start.x, start.y)
            estimate = solver.compute_penalty_estimate(start.x, start.y, alpha)
            retry = None
            if (estimate - truth).norm() > MAX_RELATIVE_ERROR * truth.norm():
                retry = solver.compute_penalty_estimate(start.x, start.y, larger_alpha)
        except NotSolvedError as error:
            return f"not checked: {error}"
        except NoSecondDerivativeError as error:
            return f"not checked: {error.cause}"
    if truth.norm() < 1e-12:
        return (
            f"the hypergradient is zero at the start; its estimate has norm {estimate.norm():.2g}"
        )
    gap = float((estimate - truth).norm() / truth.norm())
    finding = f"the estimate at α = {alpha:g} is within {gap:.2%} of implicit differentiation"
    if retry is None:
        return finding
    retry_gap = float((retry - truth).norm() / truth.norm())
    if retry_gap > MAX_RELATIVE_ERROR:
        console.warn(
            f"the hypergradient estimate is {gap:.0%} off, and a larger α does not mend it; "
            "check any closed-form gradients, and that g is strongly convex in y"
        )
    elif plan.run.algorithm.given_alpha:  # An automatic α is meant to be moderate.
        console.warn(f"the hypergradient estimate is {gap:.0%} off; raise algorithm.alpha")
    return f"{finding}, and at α = {larger_alpha:g} within {retry_gap:.2%}"
