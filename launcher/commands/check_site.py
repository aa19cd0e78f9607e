"""`dsbo check --name`: one site's own data, certificate and edges, and what it would send."""

import asyncio
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dsbo_node.config.addresses import split_address
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.small_numbers import MIN_ROWS
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.start.data_pipeline import DataPipeline
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.errors import DsboError, ErrorKind, InputError, RunError, explained, some
from dsbo_node.net.channels import open_channel
from dsbo_node.net.connector import is_dialler
from dsbo_node.net.security import TlsCredentials
from dsbo_node.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.privacy.planning import find_requested_limit
from dsbo_node.problems.catalog import build_problem
from dsbo_node.problems.problem import Problem
from dsbo_node.summaries.base import merge_alone
from dsbo_node.summaries.catalog import describe_what_is_sent
from dsbo_node.summaries.disclosure import Topic
from dsbo_node.trusted_code import code_of, remember_code

TIMEOUT = 5.0


def check_site(plan: Plan, name: str, trust_code: bool = False) -> None:
    agent, tls, failed = plan.index(name), plan.run.tls, dict[str, ErrorKind]()
    credentials, pipeline = None, None

    def report(what: str, check: Callable[[], str]) -> None:
        try:
            print(f"ok       {what}: {check()}")
        except DsboError as error:
            failed[what] = error.kind
            print(f"BLOCKED  {what}: {explained(error, plan.source)}")

    def certificate() -> str:
        nonlocal credentials
        credentials = TlsCredentials.read(tls, name) if tls else None
        return f"valid for {name}" if tls else "not needed"

    def data() -> str:
        nonlocal pipeline
        with process_settings(plan.run, runs_user_code=may_run_code):
            is_built = may_run_code or not plan.run.problem.names_code
            problem = build_problem(plan.run.problem) if is_built else Problem()
            release = choose_release_policy(plan, ledger_path=None).setup
            pipeline = DataPipeline(
                plan=plan,
                problem=problem,
                held=range(agent, agent + 1),
                release=release,
                warn=print,
                is_real_node=True,
            )
        if isinstance(plan.run.data, TableData):
            release.for_tables().require_valid_settings(plan.run.data)
        (size,) = pipeline.split(merge_alone, SharedMetadata(), [name], earlier={})
        return f"{size.train:,} training and {size.val:,} validation rows"

    may_run_code = _review_code(plan.run, trust_code)
    if may_run_code or plan.run.data or not plan.run.problem.names_code:
        report("data", data)
    else:
        print("skipped  data: the problem's own code loads it")
    report("certificate", certificate)
    for peer in plan.graph.arcs(range(agent, agent + 1)).target.tolist():
        report(f"edge to {plan.graph.names[peer]}", partial(_edge, plan, agent, peer, credentials))
    if pipeline:
        print(*_what_is_sent(plan.run, name, pipeline), sep="\n")
    if failed:
        has_bad_input = any(kind.is_input_error for kind in failed.values())
        error_class = InputError if has_bad_input else RunError
        raise error_class(f"{name} is not ready: {some(failed)}")


def _review_code(run: Run, trust_code: bool) -> bool:
    """List every file of code that the run names, and give whether this check may run them."""
    code = code_of(run)
    for key, each in code.items():
        print(f"code     {key}: {each.reference}")
        for file in each.files[1:]:
            print(f"{'':<9}  it imports {file}")
    if trust_code:
        remember_code(run)
    may_run = trust_code or all(each.has_run_in_place for each in code.values())
    if not may_run:
        print(
            "skipped  code: you have not run it here before, and a node would run it with your "
            "rights; read it, then add --trust-code to test it too"
        )
    sys.stdout.flush()  # so that the list is out before any of the code runs
    return may_run


def _what_is_sent(run: Run, name: str, pipeline: DataPipeline) -> Iterator[str]:
    columns, levels = pipeline.source.list_names_sent()
    details = {Topic.COLUMNS: [", ".join(columns)]}
    if run.privacy:
        budget = find_requested_limit(run, name)
        yield f"\n{name} would send this, within ε = {budget.epsilon:g}, δ = {budget.delta:g}:"
    else:
        details[Topic.LEVELS] = [f"{at}: {', '.join(own) or 'none'}" for at, own in levels.items()]
        yield f"\n{name} would send this, without any guarantee of privacy:"
        if (
            batch := min(size or MIN_ROWS for size in run.algorithm.batch_rows.values())
        ) < MIN_ROWS:
            details[Topic.VARIABLES] = [f"a gradient is of only {batch} rows, and shows them"]
    for description in describe_what_is_sent(run):
        yield f"  {description.topic:<13} {description.text}"
        for line in details.get(description.topic, ()):
            yield f"{'':<18}{line}"


def _edge(plan: Plan, agent: int, peer: int, credentials: TlsCredentials | None) -> str:
    name = plan.graph.names[peer]
    address = plan.run.topology.nodes[name].address
    if not is_dialler(plan, agent, peer):
        return f"not tested here, because {name} dials; run this check there while this node runs"
    if not address:
        return "it has no address, and is found through the run directory"
    if proxy := plan.run.topology.nodes[plan.graph.names[agent]].proxy:
        asyncio.run(_ask_health(address, name, credentials, proxy))
        return f"{address} answers through the proxy"
    host, port = split_address(address)
    try:
        socket.create_connection((host, port), TIMEOUT).close()
    except socket.gaierror:
        raise RunError(f"the name {host} does not resolve; fix the address or DNS") from None
    except ConnectionRefusedError:
        raise RunError(f"{address} refuses; start {name}, or check its port") from None
    except OSError as error:
        raise RunError(
            f"{address}: {error.strerror or 'no answer'}; open TCP {port} on the way"
        ) from None
    if plan.run.tls and not credentials:
        return f"{address} is reachable; TLS was not tried"
    asyncio.run(_ask_health(address, name, credentials))
    return f"{address} answers"


async def _ask_health(
    address: str, name: str, credentials: TlsCredentials | None, proxy: str | None = None
) -> None:
    async with open_channel(address, name, credentials, 3 * TIMEOUT, proxy) as channel:
        try:
            await health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(), timeout=TIMEOUT
            )
        except grpc.aio.AioRpcError as error:
            doubt = "cannot be reached through the proxy, or" if proxy else "is there, but"
            raise RunError(
                f"{address} {doubt} is not {name} under our authority ({error.details()})"
            ) from None
