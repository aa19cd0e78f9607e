"""This module writes a study as a run file, with the lines that await a decision as comments."""

from collections.abc import Iterator
from typing import Any

from dsbo_node.config.addresses import is_loopback
from dsbo_node.config.yaml_text import as_yaml_line
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES
from dsbo_node.summaries.table_disagreements import Disagreement
from launcher.descriptions.model_choice import choose_problem
from launcher.descriptions.site_description import Settings, merge_settings
from launcher.descriptions.study import Study

EXAMPLE_PORT = 7400
MOST_FULLY_LINKED_SITES = 16

_HEADER = "# Written by `dsbo init`. Paths start at this file's folder.\n"
_UNDECIDED = """\
#
# The sites disagree, so a run is refused until you have decided. Lines that would mend it stand
# below as comments. Remove the "# " before those that are right.
"""


def format_run_file(study: Study, are_files_here: bool) -> str:
    """Return the text of the run file.

    Unless `are_files_here`, it is meant for nodes on several machines, and so has placeholders for
    any address that is unknown, and for the certificates.
    """
    nodes: Settings = {}
    placeholders: Settings = {}
    for site, description in study.sites.items():
        nodes[site] = {"data": {"train": description.file, **study.site_data[site]}}
        if description.address:
            nodes[site]["address"] = description.address
        elif not are_files_here:
            placeholders[site] = {"address": f"{site}.example:{EXAMPLE_PORT}"}
    settings: Settings = {
        "topology": {"kind": _choose_graph(len(nodes)), "nodes": nodes},
        "problem": choose_problem(study),
        "data": study.data,
        "algorithm": {"name": "dsgda-local"},
    }
    if len(nodes) >= FEWEST_MASKED_SITES:
        settings["secure_aggregation"] = True
    comments: Settings = {"topology": {"nodes": placeholders}}
    if needs_certificates(study):
        settings["tls"] = {"path": "certs"}
    elif placeholders:
        comments["tls"] = {"path": "certs"}
    for disagreement in study.disagreements:
        comments = merge_settings(comments, _place_fix(disagreement))

    for site, node in nodes.items():
        has_fix = site in comments["topology"]["nodes"]
        if are_files_here and not has_fix and not study.site_data[site]:
            node["data"] = node["data"]["train"]
    header = _HEADER + _UNDECIDED if study.disagreements else _HEADER
    return "\n".join([header, *_format_mapping(settings, comments, indent=""), ""])


def _choose_graph(sites: int) -> str:
    """Return a kind of graph on which a masked mean takes few hops, and that survives absences."""
    if sites < FEWEST_MASKED_SITES:
        return "path"
    return "complete" if sites <= MOST_FULLY_LINKED_SITES else "exponential"


def needs_certificates(study: Study) -> bool:
    """Say whether a site has given an address that other machines can reach."""
    return any(each.address and not is_loopback(each.address) for each in study.sites.values())


def _place_fix(disagreement: Disagreement) -> Settings:
    """Return the part of a run file that would mend a disagreement."""
    fix: Settings = {}
    if disagreement.site_settings:
        nodes = {site: {"data": disagreement.site_settings} for site in disagreement.sites}
        fix["topology"] = {"nodes": nodes}
    if disagreement.data_settings:
        fix["data"] = disagreement.data_settings
    return fix


def _format_mapping(settings: Settings, comments: Settings, indent: str) -> Iterator[str]:
    """Yield the lines of `settings`, and among them those of `comments`, each behind a `#`.

    Any of the commented entries can be switched on without the others, and no key then repeats.
    """
    for key, value in settings.items():
        start, commented = f"{indent}{as_yaml_line(key)}:", comments.get(key)
        if isinstance(value, dict) and value:
            yield start
            yield from _format_mapping(value, commented or {}, indent + "  ")
        elif isinstance(value, list) and value and isinstance(commented, list):
            yield start
            yield from (f"{indent}  - {as_yaml_line(item)}" for item in value)
            yield from (f"{indent}  # - {as_yaml_line(item)}" for item in commented)
        else:
            yield f"{start} {as_yaml_line(value)}"
    for key, value in comments.items():
        if key not in settings:
            yield from (f"{indent}# {line}" for line in _format_entry(key, value))


def _format_entry(key: str, value: Any) -> list[str]:
    """Return the lines of one key, which has a line for each of its parts if it has several."""
    if isinstance(value, dict) and len(value) > 1:
        parts = [f"  {as_yaml_line(name)}: {as_yaml_line(item)}" for name, item in value.items()]
    elif isinstance(value, list) and len(value) > 1:
        parts = [f"  - {as_yaml_line(item)}" for item in value]
    else:
        return [f"{as_yaml_line(key)}: {as_yaml_line(value)}"]
    return [f"{as_yaml_line(key)}:", *parts]
