"""This module builds the part of a set-up that needs no other site: variables and splits."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dsbo_node.common.devices import get_autocast_dtype
from dsbo_node.common.errors import SettingError
from dsbo_node.common.run_warnings import Warn
from dsbo_node.common.size_limits import require_variables_fit
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import (
    Agent,
    Data,
    DataWithInfo,
    make_empty_split,
    prepare_for_init,
    with_data_info,
)
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.counter_rng import RandomStreamId
from dsbo_node.data.global_rng_seeding import seed_torch
from dsbo_node.data.stacked_split import StackedSplit
from dsbo_node.engine.start.batch_norm import BatchNorms
from dsbo_node.engine.start.input_description import describe_inputs
from dsbo_node.engine.start.setup import BilevelIterate, Setup, measure_splits
from dsbo_node.engine.start.setup_release import SetupRelease
from dsbo_node.problems.oracles.per_agent_caller import PerAgentCaller
from dsbo_node.problems.per_agent_attribute_check import PerAgentAttributeCheck
from dsbo_node.problems.problem import Problem, Variables
from dsbo_node.problems.user_code import user_code
from dsbo_node.problems.variable_layout import VariableLayout

# A process stores so many bytes of a basis's functions, and computes any others at each use.
MOST_BYTES_OF_STORED_FUNCTIONS = 256 * 2**20


def build_local_setup(
    *,
    run: Run,
    problem: Problem,
    agents: Sequence[Agent],
    data: Sequence[Data],
    release: SetupRelease,
    min_rows: int,
    warn: Warn,
) -> Setup:
    """Return the set-up that these agents would have if there were no others."""
    sites = [with_data_info(each) for each in data]
    data_infos = [site.info for site in sites]
    numbers = [agent.index for agent in agents]
    x, y, start = _initialize_variables(run, problem, sites, release)

    train, val, test, holdout = _stack_splits(sites, numbers, run)
    masses = np.array([run.site_weights.get(agent.name, 1.0) for agent in agents], dtype=float)
    if run.weighs_by_rows:
        masses = masses * train.counts
    totals, extremes = measure_splits(train, val, test, holdout, masses, min_rows)
    return Setup(
        run=run,
        problem=problem,
        agents=agents,
        x=x,
        y=y,
        start=start,
        train=train,
        val=val,
        test=test,
        holdout=holdout,
        masses=masses,
        split_totals=totals,
        extremes=extremes,
        data_infos=data_infos,
        call=PerAgentCaller(
            x,
            y,
            numbers,
            run.seed,
            warn,
            data_infos[0].form,
            get_autocast_dtype(run.mixed_precision),
        ),
        input_spec=describe_inputs(sites[0], train.example, run, x, y),
        batch_norms=BatchNorms(x, y),
        min_rows=min_rows,
    )


def _stack_splits(
    sites: Sequence[DataWithInfo], numbers: list[int], run: Run
) -> Iterator[StackedSplit]:
    """Yield the training, validation, test and held-out rows of all these sites."""
    lazy = [site.info.lazy for site in sites if site.info.lazy]
    basis = sites[0].info.basis
    expansion = BasisExpansion(basis).to(run.device) if basis else None
    bytes_of_a_row = basis.size * torch.get_default_dtype().itemsize if basis else 0
    room = MOST_BYTES_OF_STORED_FUNCTIONS
    for split in ("train", "val", "test", "holdout"):
        rows = [getattr(site, split) or make_empty_split(site.val) for site in sites]
        needed = bytes_of_a_row * sum(len(own[0]) for own in rows)
        stores_expansion = needed <= room
        if stores_expansion:
            room -= needed
        yield StackedSplit(
            rows,
            agents=numbers,
            seed=run.seed,
            purpose=RandomStreamId.TRAIN if split == "train" else RandomStreamId.VAL,
            loaders=[each.loaders[split] for each in lazy],
            example=lazy[0].example if lazy else (),
            prefetches=all(each.is_pure for each in lazy),
            expansion=expansion,
            stores_expansion=stores_expansion,
            draws_in_passes=basis is not None,
        )


def _initialize_variables(
    run: Run, problem: Problem, sites: Sequence[DataWithInfo], release: SetupRelease
) -> tuple[VariableLayout, VariableLayout, BilevelIterate]:
    """Call the problem's `init` for each agent, and return the layouts of x and y and the start."""
    attributes = PerAgentAttributeCheck(problem)

    def call_init(site: DataWithInfo) -> tuple[Variables, Variables]:
        seed_torch(run.seed, run.device)
        with user_code():
            variables = problem.init(prepare_for_init(release.prepare_for_init(site)))
        if not isinstance(variables, tuple | list) or len(variables) != 2:
            raise SettingError("problem", "`init` must return two things, x and y")
        attributes.require_unchanged("init")
        return variables

    first_x, first_y = call_init(sites[0])
    most_rows = max(len(site.train[0]) for site in sites)
    autocast_dtype = get_autocast_dtype(run.mixed_precision)
    x = VariableLayout("x", first_x, most_rows, run.device, autocast_dtype)
    y = VariableLayout("y", first_y, 0, run.device, autocast_dtype)
    if x.parameter_ids() & y.parameter_ids():
        raise SettingError(
            "problem",
            "`init` put one trainable module or parameter into both x and y; "
            "give it to one of them, since both losses get both",
        )
    require_variables_fit(x.size + y.size, len(sites), "problem")

    x_starts = [x.start(first_x)]
    y_starts = [y.start(first_y)]
    for site in sites[1:]:
        own_x, own_y = call_init(site)
        x_starts.append(x.start(own_x))
        y_starts.append(y.start(own_y))
    start = BilevelIterate(torch.stack(x_starts), torch.stack(y_starts))
    x.point_modules_at(start.x[0])
    y.point_modules_at(start.y[0])
    return x, y, start
