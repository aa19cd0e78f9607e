"""This module declares the subcommands of `dsbo` and their options.

A subcommand's docstring is its help text. Each imports its work only when it is called, so that no
command waits for torch, gRPC or Arrow unless it needs them.
"""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from dsbo_node.common.errors import INTERRUPTED_EXIT_CODE, InputError
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.config.document import parse_assignment
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.real_node_requirements import require_tls
from dsbo_node.run_directory.layout import RunFolder
from launcher.terminal.work_progress import show_progress

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunFile = Annotated[Path, Argument(metavar="RUN.yaml", help="The run file.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Replace a setting, such as algorithm.rounds=100."),
]
DataAssignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A key of `data`, such as 'ignore=[name, notes]'."),
]
Target = Annotated[str | None, Option(metavar="COLUMN", help="The column to predict. Default: y.")]
ModelFolder = Annotated[Path, Argument(metavar="RUN_DIR", help="A run's or a node's directory.")]
ModelNode = Annotated[
    str | None, Option(metavar="NAME", help="The site whose own effects and columns to use.")
]
RunFolderOrFile = Annotated[
    Path,
    Argument(metavar="RUN", help="The run directory, or the run file of nodes with addresses."),
]
SurvivalTimes = Annotated[
    list[float] | None,
    Option(metavar="TIME", help="For survival, also give the chance of passing it. May repeat."),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Let the run's own code run, although it is new to you.")
]


def _parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    return dict(parse_assignment(text) for text in assignments or [])


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dsbo {version('dsbo')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Decentralized bilevel optimization. Start with `dsbo init`."""


class _MultipleFilesCommand(TyperCommand):
    """This reads `--data a.csv b.csv` as `--data a.csv --data b.csv`, so that `*.csv` works."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        last_option = None
        for argument in args:
            if argument.startswith("-"):
                last_option = argument
            elif last_option in ("--data", "--sites") and expanded[-1] != last_option:
                expanded.append(last_option)
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def _parse_data_settings(target: str | None, assignments: list[str] | None) -> dict[str, Any]:
    """Return the keys of `data` that the options give."""
    settings: dict[str, Any] = {"target": target} if target else {}
    for key, value in _parse_overrides(assignments).items():
        if value is not None:
            settings[key.removeprefix("data.")] = value
    return settings


@app.command(cls=_MultipleFilesCommand)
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


@app.command()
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


@app.command()
def check(
    file: RunFile,
    assignments: Assignments = None,
    name: Annotated[
        str | None, Option(help="Review the run for this node, and test its data and edges.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Validate a run, try one round, and describe its graph and traffic."""
    plan = Plan.read(file, _parse_overrides(assignments))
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


@app.command()
def run(
    file: RunFile,
    backend: Annotated[str, Option(help="local, sim, ssh or slurm.")] = "local",
    assignments: Assignments = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run directory. Default: a new one in runs/.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    baselines: Annotated[
        bool, Option("--baselines", help="Then run it without tuning, and train each site alone.")
    ] = False,
    cross_validate: Annotated[
        str | None,
        Option(metavar="K|sites", help="Then run it in K folds, or without each site in turn."),
    ] = None,
) -> None:
    """Start every agent and see the run through."""
    from launcher.runner import api

    result = api.run(
        file,
        backend=backend,
        overrides=_parse_overrides(assignments),
        out=out,
        resume=resume,
        baselines=baselines,
        cross_validate=cross_validate,
    )
    has_folds_left = cross_validate is not None and "cross_validation" not in result.summary
    if result.summary["status"] == "stopped" or has_folds_left:
        raise typer.Exit(INTERRUPTED_EXIT_CODE)


@app.command()
def evaluate(
    file: RunFile,
    models: Annotated[
        list[Path],
        Option("--model", metavar="DIR", help="A run's directory. Give two to compare them."),
    ],
    backend: Annotated[str, Option(help="local or sim.")] = "local",
    assignments: Assignments = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder. Default: a new one in runs/.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Score one or two existing models on every site's rows, without training."""
    with without_garbage_collection():
        from launcher.runner import evaluation

    result = evaluation.evaluate(
        file,
        models,
        backend=backend,
        overrides=_parse_overrides(assignments),
        out=out,
        trust_code=trust_code,
    )
    if result.summary["status"] == "stopped":
        raise typer.Exit(INTERRUPTED_EXIT_CODE)


@app.command()
def node(
    file: RunFile,
    name: Annotated[str, Option(help="The node's name in the topology.")],
    assignments: Assignments = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run directory. Default: runs/RUN.")
    ] = None,
    new_run: Annotated[
        bool,
        Option(
            "--new-run",
            help="Under `absence`, let a majority begin round 0. Give it only at the first start.",
        ),
    ] = False,
    models: Annotated[
        list[Path] | None,
        Option("--model", metavar="DIR", help="Train nothing, and score this as `evaluate` does."),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Run one agent. It waits for its neighbours, and resumes by itself."""
    from launcher.runner.standalone_node import run_standalone_node

    if models:
        from launcher.runner.evaluation import evaluate_at_node

        evaluate_at_node(file, name, models, _parse_overrides(assignments), out, trust_code)
    plan = Plan.read(file, _parse_overrides(assignments))
    folder = RunFolder(out or Path("runs", file.stem))
    run_standalone_node(plan, name, folder, is_new_run=new_run)


@app.command()
def predict(
    folder: ModelFolder,
    file: Annotated[Path, Argument(help="A table with the run's columns, or a folder of images.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Where to write the CSV. Default: standard output."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="How FILE was saved, such as 'delimiter=;'."),
    ] = None,
    node: ModelNode = None,
    at: SurvivalTimes = None,
    trust_code: TrustCode = False,
) -> None:
    """Apply a run's model to new rows."""
    with without_garbage_collection():
        from launcher.commands.predict import write_predictions
        from launcher.prediction.model_folders import find_node_folder

    folder = find_node_folder(folder, node)
    write_predictions(folder, file, out, _parse_overrides(assignments), trust_code, at)


@app.command()
def export(
    folder: ModelFolder,
    out: Annotated[
        Path, Option(metavar="FILE.onnx", help="The new file, or a folder for peft's adapters.")
    ] = Path("model.onnx"),
    node: ModelNode = None,
    at: SurvivalTimes = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a run's model, with its preprocessing, for use without dsbo."""
    with without_garbage_collection():  # Exporting is mostly importing, too.
        from launcher.commands.export import export_model
        from launcher.prediction.model_folders import find_node_folder

        export_model(find_node_folder(folder, node), out, trust_code, at)


@app.command()
def status(
    path: RunFolderOrFile,
    assignments: Assignments = None,
    follow: Annotated[bool, Option("--follow", help="Repeat until the run ends.")] = False,
) -> None:
    """Show each node's round, and whom it waits for."""
    from launcher.commands.status import show_status
    from launcher.monitoring.control_client import ControlClient

    show_status(ControlClient.from_path(path, _parse_overrides(assignments)), follow)


@app.command()
def stop(path: RunFolderOrFile, assignments: Assignments = None) -> None:
    """Stop a run at a checkpoint."""
    from launcher.commands.stop import stop_run
    from launcher.monitoring.control_client import ControlClient

    stop_run(ControlClient.from_path(path, _parse_overrides(assignments)))


@app.command()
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


@app.command()
def deploy(
    engine: Annotated[Literal["compose", "kubernetes"], Argument(help="What to write files for.")],
    file: RunFile,
    assignments: Assignments = None,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the files.")] = Path(
        "deploy"
    ),
    image: Annotated[str, Option(help="An image built from dsbo's Dockerfile.")] = "dsbo",
) -> None:
    """Write a Compose project or Kubernetes manifests."""
    from launcher.deploy import compose, kubernetes

    plan = Plan.read(file, _parse_overrides(assignments))
    if engine == "compose":
        compose.write_compose(plan, image, out)
    else:
        kubernetes.write_kubernetes(plan, image, out)


@app.command()
def gather(
    sources: Annotated[list[str], Argument(help="Folders, HOST:FOLDER, or Kubernetes manifests.")],
    out: Annotated[Path, Option(metavar="DIR", help="The new run directory.")],
) -> None:
    """Collect the output of nodes that others started. Nothing private is copied."""
    from launcher.commands.gather import gather_outputs

    gather_outputs(sources, out)


@app.command()
def compare(
    file: Annotated[
        Path, Argument(metavar="COMPARE.yaml", help="The methods, scenarios and seeds.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: runs/COMPARE. Finished trials are kept.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run only the I-th of N shares.")
    ] = None,
) -> None:
    """Tune several methods on equal budgets, and compare them."""
    with without_garbage_collection():
        from launcher.compare import api

    api.compare(file, out=out, shard=shard)


@app.command()
def report(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A run, a node's folder or a comparison.")
    ],
    alone: Annotated[
        bool, Option("--alone", help="First train each site whose files are here on its own rows.")
    ] = False,
    figures: Annotated[
        bool, Option("--figures", help="Also draw a run's charts as PNG and PDF, in figures/.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Write report.html, and each site's own report."""
    from launcher.report.writer import describe_reports, write_reports

    with show_progress():
        pages = write_reports(folder, alone, trust_code, figures)
    print(describe_reports(pages))


@app.command()
def watch(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's or a node's directory.")],
    port: Annotated[int, Option(min=0, max=65535, help="On loopback. 0 takes a free one.")] = 0,
) -> None:
    """Serve the report live, with each node's round and whom it waits for."""
    from launcher.commands.watch import watch_run

    watch_run(folder, port)
