"""These functions build an oracle, and the parts that every oracle needs, from a set-up."""

from dsbo_node.common.errors import SettingError
from dsbo_node.common.size_limits import require_batch_fits
from dsbo_node.data.minimum_row_counts import NO_MINIMUM, make_too_few_validation_rows_error
from dsbo_node.engine.start.setup import Setup
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.oracles.base import ObjectiveWeights
from dsbo_node.problems.oracles.non_private import NonPrivateOracle
from dsbo_node.problems.priors import FlattenedPriors


def build_exact_oracle(setup: Setup, priors: FlattenedPriors | None) -> NonPrivateOracle:
    """Return an oracle without noise. To train, ask the `ReleasePolicy` for an oracle instead."""
    weights = compute_objective_weights(setup)
    return NonPrivateOracle(
        problem=setup.problem,
        call=setup.call,
        val=setup.without_small_splits().val.fill_empty_agents_from(setup.train),
        train=setup.train,
        batch_rows=setup.run.algorithm.batch_rows,
        weights=weights,
        priors=priors,
    )


def build_priors(setup: Setup) -> FlattenedPriors | None:
    """Return the priors on x, if the problem has any."""
    if isinstance(setup.problem, SupervisedProblem) and setup.problem.priors:
        return FlattenedPriors(setup.problem.priors, setup.x)
    return None


def compute_objective_weights(setup: Setup) -> ObjectiveWeights:
    """Return how much each agent's f and g count, or refuse rows that cannot be trained on."""
    _require_usable_batches(setup)
    _require_validation_rows(setup)
    totals = setup.split_totals
    upper = None
    if not setup.extremes.all_validate:
        # Those with validation rows make up for the others, so that f keeps its size.
        validates = setup.without_small_splits().val.counts > 0
        upper = setup.start.x.new_tensor(totals.mass / totals.validating_mass * validates)
    if not (setup.run.weighs_by_rows or setup.run.site_weights):
        return ObjectiveWeights(upper=upper)
    return ObjectiveWeights(
        agents=setup.start.x.new_tensor(setup.weights),
        heaviest=setup.extremes.most_mass.value * (totals.agents / totals.mass),
        upper=upper,
    )


def _require_usable_batches(setup: Setup) -> None:
    sizes, extremes = setup.run.algorithm.batch_rows, setup.extremes
    for key, size, most_rows in (
        ("batch_size", sizes["train"], extremes.most_train.value),
        ("val_batch_size", sizes["val"], extremes.most_train.join(extremes.most_val).value),
    ):
        if setup.train.is_lazy and not size:
            raise SettingError(f"algorithm.{key}", "rows that load lazily need one; give a number")
        if setup.train.expansion and not size:  # Such a batch is computed, and so is no view.
            size = int(setup.train.counts.max())
        require_batch_fits(key, size or 1, most_rows, len(setup.agents), setup.train.row_size)


def _require_validation_rows(setup: Setup) -> None:
    if not setup.split_totals.val and setup.min_rows > NO_MINIMUM:
        raise make_too_few_validation_rows_error()
    if not setup.split_totals.val:
        raise SettingError("data", "no agent has validation rows; give some to at least one")
    if not setup.split_totals.validating_mass:
        raise SettingError("weighting", "all nodes with validation rows have 0; raise one")
