"""This baseline repeats a run with x frozen, to show whether tuning helped."""

from dsbo_node.common.errors import SettingError, as_user_error
from dsbo_node.planning.plan import Plan


def plan_with_x_frozen(plan: Plan) -> Plan | None:
    """Return the baseline's plan, which writes no report and logs to no store.

    There is none if x is frozen already, or under `privacy`, where it would spend a second budget.
    """
    try:
        algorithm = plan.run.algorithm.with_x_frozen()
    except SettingError as error:
        raise as_user_error(error, plan.source) from None
    if plan.run.privacy or algorithm == plan.run.algorithm:
        return None
    return plan.with_settings(
        algorithm=algorithm, problem=plan.run.problem_without_tuning, report=False, log_to=None
    )
