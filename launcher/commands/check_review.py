"""A review says in plain words what a run file would do. It reads no rows and runs no code."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from textwrap import wrap

from dsbo_node.common.errors import join_limited
from dsbo_node.net.connector import is_dialler
from dsbo_node.net.frames import WIRE_VERSION
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.planning import find_requested_limit
from dsbo_node.summaries.catalog import describe_what_is_sent
from dsbo_node.summaries.disclosure import Topic
from dsbo_node.user_code.trust_store import code_of
from launcher.terminal.formatting import (
    LabelledLine,
    escape_unprintable,
    format_count,
    format_fingerprint,
)
from launcher.terminal.run_descriptions import describe_goal, describe_masking

MAX_LISTED_SITES = 12
_LABEL_WIDTH = 13
_TEXT_WIDTH = 84
_PURPOSES = {
    "l2-tuning": "its penalties are tuned",
    "label-correction": "wrong labels are corrected by the trusted rows",
    "source-weighting": "each source of rows gets a weight",
    "data-cleaning": "each row gets a weight",
    "hyper-representation": "its features are learnt with it",
}


def print_review(plan: Plan, name: str | None) -> None:
    """Print the review for the node `name`, or else for the whole run."""
    topology = plan.run.topology
    lines = [("fitted", _describe_fit(plan)), ("sites", _list_names(plan.graph.names))]
    if name in topology.hubs:
        lines.append(("this node", "It only passes on messages, and runs none of the code below."))
    elif name and (paths := topology.nodes[name].list_paths()):
        lines.append(("reads", ", ".join(map(str, paths))))
    lines += _describe_code(plan)
    lines += _describe_connections(plan, name) if name else _describe_addresses(plan)
    lines.append(("links", _describe_links(plan)))
    lines.append(("masks", describe_masking(plan)))
    lines.append(("fingerprint", f"{compute_fingerprint(plan)}, which must be equal at all nodes"))
    print(f"{plan.source}, as {name} would run it:" if name else f"{plan.source} is valid:")
    _print_lines(lines)
    print(flush=True)  # The list of code must be out before any of it runs.


def print_what_is_sent(
    plan: Plan, name: str | None, details: Mapping[Topic, Sequence[str]]
) -> None:
    """Print all that would leave a site. `details` has the very names that it would send."""
    run, who = plan.run, name or "Each site"
    if run.privacy:
        limit = find_requested_limit(run, name) if name else run.privacy
        print(f"{who} would send this, within ε = {limit.epsilon:g}, δ = {limit.delta:g}:")
    else:
        print(f"{who} would send no row, but this, without any guarantee of privacy:")
    for description in describe_what_is_sent(run):
        own = [("", f"- {line}") for line in details.get(description.topic, ())]
        _print_lines([(description.topic, description.text), *own])


def compute_fingerprint(plan: Plan) -> str:
    """Digest the settings and the code that nodes compare when they meet, and how they meet.

    The paths of files, and the other settings that may differ between sites, are left out.
    """
    topology = plan.run.topology
    compared = plan.identity() | plan.shared_settings()
    meeting = [WIRE_VERSION, bool(plan.run.tls), plan.graph.names, sorted(topology.hubs)]
    content = json.dumps([compared, meeting], sort_keys=True)
    return format_fingerprint(hashlib.sha256(content.encode()).digest())


def list_dialled_directly(plan: Plan, name: str) -> list[str]:
    """Return the hubs and the neighbours whose addresses a site dials."""
    if name in plan.run.topology.hubs:
        return []
    agent = plan.index(name)
    peers = [each for each in _list_direct(plan, name) if is_dialler(plan, agent, plan.index(each))]
    return plan.hubs.list_hubs_of(name) + peers


def _list_neighbours(plan: Plan, name: str) -> list[str]:
    agent = plan.index(name)
    peers = plan.graph.arcs_from(range(agent, agent + 1)).target.tolist()
    return [plan.graph.names[peer] for peer in peers]


def _list_direct(plan: Plan, name: str) -> list[str]:
    """Return the neighbours whose links no hub carries."""

    def is_direct(peer: str) -> bool:
        dials = is_dialler(plan, plan.index(name), plan.index(peer))
        return not plan.hubs.find_hubs_between(*((name, peer) if dials else (peer, name)))

    return list(filter(is_direct, _list_neighbours(plan, name)))


def _describe_fit(plan: Plan) -> str:
    run = plan.run
    problem, rounds = run.problem, format_count(run.algorithm.rounds, "round")
    text = f"A {describe_goal(plan)}."
    if problem.is_built_in:
        effects = ", with effects for each site" if problem.has_site_effects else ""
        kind = problem.network or ("mlp" if problem.name == "hyper-representation" else "linear")
        text += f" Its kind is {kind}{effects}, and {_PURPOSES[problem.name]} ({problem.name})."
    if run.init_from:
        text += f" It starts from the result in {run.init_from}."
    return f"{text} {run.algorithm.name.rpartition(':')[2]} trains it for up to {rounds}."


def _describe_code(plan: Plan) -> Iterator[LabelledLine]:
    code_by_key = code_of(plan.run)
    if not code_by_key:
        yield "code", "Only dsbo's own. The run file names no other."
    for key, code in code_by_key.items():
        yield "code", f"{key}: {code.reference}"
        for file in code.files[1:]:
            yield "", f"it imports {file}"
    if network := plan.run.problem.pretrained:
        yield "network", f"The weights of {network}, which are downloaded unless they are here."


def _describe_connections(plan: Plan, name: str) -> Iterator[LabelledLine]:
    topology = plan.run.topology
    node, dialled = topology.get_node(name), list_dialled_directly(plan, name)
    text = join_limited([_locate(plan, each) for each in dialled], MAX_LISTED_SITES) or "Nobody"
    if dialled and node.proxy:
        is_given = node.proxy != "environment"
        text += f", through {'the proxy ' + node.proxy if is_given else 'any https_proxy'}"
    yield "dials", text
    if name in topology.hubs:
        callers = [each for each in plan.graph.names if name in plan.hubs.list_hubs_of(each)]
    else:
        direct = _list_direct(plan, name)
        callers = [each for each in direct if each not in dialled]
        if carried := [each for each in _list_neighbours(plan, name) if each not in direct]:
            hubs = " or ".join(plan.hubs.list_hubs_of(name))
            yield "", f"Its links to {_list_names(carried)} pass through {hubs}."
    if node.inbound and (node.address or node.listen):
        whom = f"{_list_names(callers)} and the operator" if callers else "the operator"
        yield "accepts", f"Connections on {node.bind_address}, from {whom}"
    else:
        yield "accepts", "No connection from another machine"


def _describe_addresses(plan: Plan) -> Iterator[LabelledLine]:
    nodes = plan.run.topology.nodes_and_hubs
    listening = [_locate(plan, name) for name, node in nodes.items() if node.address]
    if listening:
        yield "addresses", join_limited(listening, MAX_LISTED_SITES)


def _locate(plan: Plan, name: str) -> str:
    node = plan.run.topology.get_node(name)
    title = f"the hub {name}" if node.role == "hub" else name
    return f"{title} at {node.address}" if node.address else f"{title} on this machine"


def _describe_links(plan: Plan) -> str:
    run = plan.run
    if run.tls:
        through_hubs = " A hub cannot read them." if run.topology.hubs else ""
        return f"They are encrypted, and both ends show a certificate.{through_hubs}"
    if run.insecure:
        return "They are NOT encrypted, and anyone who can reach a node may join or stop the run."
    if any(node.host for node in run.topology.nodes.values()):
        return "They are encrypted, with certificates that are made when the run starts."
    return "They stay on this machine, and admit only your own processes."


def _list_names(names: Sequence[str]) -> str:
    return join_limited(names, MAX_LISTED_SITES)


def _print_lines(lines: Sequence[LabelledLine]) -> None:
    for label, text in lines:
        shown = escape_unprintable(text)
        for line in wrap(shown, _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False):
            print(f"  {label:<{_LABEL_WIDTH}} {line}")
            label = ""
