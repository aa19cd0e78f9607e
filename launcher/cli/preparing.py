"""These subcommands get a run ready."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from dsbo_node.common.errors import InputError
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.real_node_requirements import require_tls
from launcher.cli.options import (
    Assignments,
    DataAssignments,
    RunFile,
    Target,
    TrustCode,
    parse_overrides,
)
from launcher.terminal.work_progress import show_progress


def _parse_data_settings(target: str | None, assignments: list[str] | None) -> dict[str, Any]:
    """Return the keys of `data` that the options give."""
    settings: dict[str, Any] = {"target": target} if target else {}
    for key, value in parse_overrides(assignments).items():
        if value is not None:
            settings[key.removeprefix("data.")] = value
    return settings


def init(
    folder: Annotated[Path, Argument(help="Where to write it.")] = Path(),
    data: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Your own tables, one for each site.")
    ] = None,
    sites: Annotated[
        list[Path] | None,
        Option(metavar="FILE.json...", help="Or what `dsbo describe` has written at each site."),
    ] = None,
    target: Target = None,
    assignments: DataAssignments = None,
) -> None:
    """Write a run file to start from, or one for the sites' tables."""
    from launcher.commands.init import write_for_descriptions, write_for_tables, write_starter

    settings = _parse_data_settings(target, assignments)
    if data and sites:
        raise InputError("give either --data or --sites; `dsbo describe` describes any table")
    if data:
        with show_progress():
            write_for_tables(folder, data, settings)
    elif sites:
        write_for_descriptions(folder, sites, settings)
    elif settings:
        raise InputError("--target and --set describe your tables; name those with --data FILE...")
    else:
        write_starter(folder)


def describe(
    file: Annotated[Path, Argument(metavar="FILE", help="Your site's table.")],
    target: Target = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.json", help="The new file. Default: named as FILE is.")
    ] = None,
    name: Annotated[str | None, Option(help="The site's name. Default: that of --out.")] = None,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where the other sites will reach yours.")
    ] = None,
    assignments: DataAssignments = None,
) -> None:
    """Write what your site is willing to tell about its table, for `dsbo init --sites`."""
    from launcher.commands.describe import write_description

    settings = _parse_data_settings(target, assignments)
    with show_progress():
        write_description(file, settings, out=out, site=name, address=address)


def check(
    file: RunFile,
    assignments: Assignments = None,
    name: Annotated[
        str | None, Option(help="Review the run for this node, and test its data and edges.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Validate a run, try one round, and describe its graph and traffic."""
    plan = Plan.read(file, parse_overrides(assignments))
    # Only SSH and `dsbo deploy` read `host`, and they make certificates for a run without any.
    if name or not any(node.host for node in plan.run.topology.nodes.values()):
        require_tls(plan)
    if name:
        with without_garbage_collection():
            from launcher.commands.check_site_readiness import check_site

        with show_progress():
            check_site(plan, name, trust_code)
    else:
        with without_garbage_collection():
            from launcher.commands.check import check_run

        with show_progress():
            check_run(plan)


def certs(
    file: Annotated[Path | None, Argument(help="A run file or a topology file.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: tls.path, or certs.")] = None,
    request: Annotated[
        str | None, Option(metavar="NAME", help="At a site: make its key and a signing request.")
    ] = None,
    sign: Annotated[
        list[Path] | None, Option(metavar="FILE.csr", help="Sign a site's request.")
    ] = None,
    days: Annotated[int, Option(min=1, max=3650, help="How long certificates last.")] = 365,
) -> None:
    """Issue certificates for mutual TLS."""
    from launcher.commands.certs import issue_certificates, request_certificate

    if request and not sign:
        request_certificate(request, out)
    elif file and not request:
        issue_certificates(file, out, requests=sign or [], days=days)
    else:
        raise InputError("give a run or topology file, or else --request NAME")


def deploy(
    engine: Annotated[Literal["compose", "kubernetes"], Argument(help="What to write files for.")],
    file: RunFile,
    assignments: Assignments = None,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the files.")] = Path(
        "deploy"
    ),
    image: Annotated[str, Option(help="An image built from dsbo's Dockerfile.")] = "dsbo",
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Kubernetes: what each pod asks for. Default: 512Mi."),
    ] = None,
    storage: Annotated[
        str | None, Option(metavar="SIZE", help="Kubernetes: each node's volume. Default: 1Gi.")
    ] = None,
    model: Annotated[list[Path] | None, Option(hidden=True)] = None,
) -> None:
    """Write a Compose project or Kubernetes manifests."""
    from launcher.deploy import compose, kubernetes

    if model:
        raise InputError(
            "`dsbo deploy` does not evaluate models; copy the model to each site, and run "
            "`dsbo node FILE --name NAME --model DIR` there"
        )
    plan = Plan.read(file, parse_overrides(assignments))
    sizes = {name: size for name, size in (("memory", memory), ("storage", storage)) if size}
    if engine == "compose":
        if sizes:
            raise InputError(f"--{min(sizes)} is only for kubernetes; remove it")
        compose.write_compose(plan, image, out)
    else:
        kubernetes.write_kubernetes(plan, image, out, kubernetes.PodSizes(**sizes))
