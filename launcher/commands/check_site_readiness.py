"""`dsbo check --name` tests one site's data, certificate and edges, and says what it would send."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

from dsbo_node.common.errors import (
    DsboError,
    ErrorKind,
    InputError,
    RunError,
    as_user_error,
    join_limited,
)
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.engine.start.data_pipeline import DataPipeline
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.net.security import TlsCredentials
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.privacy.planning import find_requested_limit
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.problem import Problem
from dsbo_node.summaries.base import merge_alone
from dsbo_node.summaries.catalog import describe_what_is_sent
from dsbo_node.summaries.disclosure import Topic
from dsbo_node.user_code.trust_store import code_of, remember_code
from launcher.checks.neighbour_connection import check_connection


def check_site(plan: Plan, name: str, trust_code: bool = False) -> None:
    """Print a line for each check, and raise an error at the end if any has failed."""
    _SiteChecklist(plan, name).run(trust_code)


class _SiteChecklist:
    """This class runs all checks of one site.

    A failed one does not stop those that can do without it.
    """

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan = plan
        self._name = name
        agent = plan.index(name)
        self._held = range(agent, agent + 1)
        self._failures: dict[str, ErrorKind] = {}
        # Each of these stays None unless its check gets far enough.
        self._pipeline: DataPipeline | None = None
        self._credentials: TlsCredentials | None = None

    def run(self, trust_code: bool) -> None:
        plan = self._plan
        may_run_code = _review_code(plan.run, trust_code)
        if may_run_code or plan.run.data or not plan.run.problem.names_code:
            self._run_check("data", partial(self._check_data, may_run_code))
        else:
            print("skipped  data: the problem's own code loads it")
        self._run_check("certificate", self._check_certificate)
        for peer in plan.graph.arcs_from(self._held).target.tolist():
            check = partial(check_connection, plan, self._held.start, peer, self._credentials)
            self._run_check(f"edge to {plan.graph.names[peer]}", check)
        if self._pipeline:
            print("\n".join(_describe_disclosures(plan.run, self._name, self._pipeline)))
        if self._failures:
            has_bad_input = any(kind.is_input_error for kind in self._failures.values())
            error_class = InputError if has_bad_input else RunError
            raise error_class(f"{self._name} is not ready: {join_limited(self._failures)}")

    def _run_check(self, label: str, check: Callable[[], str]) -> None:
        try:
            print(f"ok       {label}: {check()}")
        except DsboError as error:
            self._failures[label] = error.kind
            print(f"BLOCKED  {label}: {as_user_error(error, self._plan.source)}")

    def _check_data(self, may_run_code: bool) -> str:
        """Read and split the site's data as its node would, but without the other sites."""
        run = self._plan.run
        with process_settings(run, runs_user_code=may_run_code):
            if may_run_code or not run.problem.names_code:
                problem = build_problem(run.problem)
            else:
                problem = Problem()
            release = choose_release_policy(self._plan, ledger_path=None).setup
            self._pipeline = DataPipeline(
                plan=self._plan,
                problem=problem,
                held=self._held,
                release=release,
                warn=print,
                is_real_node=True,
            )
        if isinstance(run.data, TableData):
            release.for_tables().require_valid_settings(run.data)
        (size,) = self._pipeline.split(merge_alone, SharedMetadata(), [self._name], earlier={})
        return f"{size.train:,} training and {size.val:,} validation rows"

    def _check_certificate(self) -> str:
        tls = self._plan.run.tls
        if not tls:
            return "not needed"
        self._credentials = TlsCredentials.read(tls, self._name)
        return f"valid for {self._name}"


def _review_code(run: Run, trust_code: bool) -> bool:
    """List every file of code that the run names, and return whether this check may run them."""
    code_by_key = code_of(run)
    for key, code in code_by_key.items():
        print(f"code     {key}: {code.reference}")
        for file in code.files[1:]:
            print(f"{'':<9}  it imports {file}")
    if trust_code:
        remember_code(run)
    may_run = trust_code or all(code.has_run_in_place for code in code_by_key.values())
    if not may_run:
        print(
            "skipped  code: you have not run it here before, and a node would run it with your "
            "rights; read it, then add --trust-code to test it too"
        )
    sys.stdout.flush()  # The list must be out before any of the code runs.
    return may_run


def _describe_disclosures(run: Run, name: str, pipeline: DataPipeline) -> Iterator[str]:
    """Yield lines that list all that would leave the site, with the very names that it sends."""
    columns, levels_by_column = pipeline.source.list_names_sent()
    details = {Topic.COLUMNS: [", ".join(columns)]}
    if run.privacy:
        limit = find_requested_limit(run, name)
        yield f"\n{name} would send this, within ε = {limit.epsilon:g}, δ = {limit.delta:g}:"
    else:
        yield f"\n{name} would send this, without any guarantee of privacy:"
        details[Topic.LEVELS] = [
            f"{column}: {', '.join(levels) or 'none'}"
            for column, levels in levels_by_column.items()
        ]
        batch_sizes = run.algorithm.batch_rows.values()
        small_sizes = [size for size in batch_sizes if size and size < MIN_ROWS]
        if small_sizes:
            warning = f"a gradient is of only {min(small_sizes)} rows, and shows them"
            details[Topic.VARIABLES] = [warning]
    for description in describe_what_is_sent(run):
        yield f"  {description.topic:<13} {description.text}"
        for line in details.get(description.topic, ()):
            yield f"{'':<18}{line}"
