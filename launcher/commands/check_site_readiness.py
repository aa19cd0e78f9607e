"""`dsbo check --name` reviews a run for one node, and tests its data, certificate and edges."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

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
from dsbo_node.net.channels import Dialler
from dsbo_node.net.security import TlsCredentials
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.problem import Problem
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.base import merge_alone
from dsbo_node.summaries.disclosure import Topic
from dsbo_node.user_code.trust_store import code_of, remember_code
from launcher.checks.neighbour_connection import NotUpYetError, check_connection
from launcher.commands.check_review import list_dialled_directly, print_review, print_what_is_sent
from launcher.terminal.formatting import format_fingerprint


def check_site(plan: Plan, name: str, trust_code: bool = False) -> None:
    """Print the review and a line for each check, and then raise an error if any has failed."""
    _SiteChecklist(plan, name).run(trust_code)


class _SiteChecklist:
    """This class runs all checks of one site.

    A failed one does not stop those that can do without it.
    """

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan = plan
        self._name = name
        self._is_hub = plan.is_hub(name)
        self._failures: dict[str, ErrorKind] = {}
        # Each of these stays None unless its check gets far enough.
        self._pipeline: DataPipeline | None = None
        self._credentials: TlsCredentials | None = None

    def run(self, trust_code: bool) -> None:
        plan, name = self._plan, self._name
        print_review(plan, name)
        if not self._is_hub:
            may_run_code = _decide_on_code(plan.run, trust_code)
            if may_run_code or plan.run.data or not plan.run.problem.names_code:
                self._run_check("data", partial(self._check_data, may_run_code))
            else:
                print("skipped  data: the problem's own code loads it")
        self._run_check("certificate", self._check_certificate)
        proxy = plan.run.topology.get_node(name).proxy
        # Nodes without an address are not dialled here, so no run directory is read.
        dialler = Dialler(plan, RunFolder(Path()), name, self._credentials, proxy)
        for peer in list_dialled_directly(plan, name):
            self._run_check(f"edge to {peer}", partial(check_connection, dialler, peer))
        if not self._is_hub:
            print()
            print_what_is_sent(plan, name, _list_details(plan.run, self._pipeline))
        if self._failures:
            has_bad_input = any(kind.is_input_error for kind in self._failures.values())
            error_class = InputError if has_bad_input else RunError
            raise error_class(f"{name} is not ready: {join_limited(self._failures)}")

    def _run_check(self, label: str, check: Callable[[], str]) -> None:
        try:
            print(f"ok       {label}: {check()}")
        except NotUpYetError as finding:
            print(f"waiting  {label}: {finding}")
        except DsboError as error:
            self._failures[label] = error.kind
            print(f"BLOCKED  {label}: {as_user_error(error, self._plan.source)}")

    def _check_data(self, may_run_code: bool) -> str:
        """Read and split the site's data as its node would, but without the other sites."""
        run, agent = self._plan.run, self._plan.index(self._name)
        with process_settings(run, runs_user_code=may_run_code):
            if may_run_code or not run.problem.names_code:
                problem = build_problem(run.problem)
            else:
                problem = Problem()
            release = choose_release_policy(self._plan, ledger_path=None).setup
            self._pipeline = DataPipeline(
                plan=self._plan,
                problem=problem,
                held=range(agent, agent + 1),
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
        authority = format_fingerprint(self._credentials.digest_authority())
        return f"valid for {self._name}, from the authority {authority}"


def _decide_on_code(run: Run, trust_code: bool) -> bool:
    """Return whether this check may run the code that the run file names."""
    if trust_code:
        remember_code(run)
    may_run = trust_code or all(code.has_run_in_place for code in code_of(run).values())
    if not may_run:
        print(
            "skipped  code: you have not run it here before, and a node would run it with your "
            "rights; read it, then add --trust-code to test it too"
        )
    return may_run


def _list_details(run: Run, pipeline: DataPipeline | None) -> dict[Topic, list[str]]:
    """Return the very names that the site would send, if its rows could be read."""
    if not pipeline:
        return {}
    columns, levels_by_column = pipeline.source.list_names_sent()
    details = {Topic.COLUMNS: [", ".join(columns)]}
    if not run.privacy:
        details[Topic.LEVELS] = [
            f"{column}: {', '.join(levels) or 'none'}"
            for column, levels in levels_by_column.items()
        ]
        batch_sizes = run.algorithm.batch_rows.values()
        small_sizes = [size for size in batch_sizes if size and size < MIN_ROWS]
        if small_sizes:
            warning = f"a gradient is of only {min(small_sizes)} rows, and shows them"
            details[Topic.VARIABLES] = [warning]
    return details
