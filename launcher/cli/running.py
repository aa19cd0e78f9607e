"""These subcommands start, follow and stop runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dsbo_node.common.errors import INTERRUPTED_EXIT_CODE
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from launcher.cli.options import (
    Assignments,
    RunFile,
    RunFolderOrFile,
    TrustCode,
    parse_overrides,
)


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
        overrides=parse_overrides(assignments),
        out=out,
        resume=resume,
        baselines=baselines,
        cross_validate=cross_validate,
    )
    has_folds_left = cross_validate is not None and "cross_validation" not in result.summary
    if result.summary["status"] == "stopped" or has_folds_left:
        raise typer.Exit(INTERRUPTED_EXIT_CODE)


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
        overrides=parse_overrides(assignments),
        out=out,
        trust_code=trust_code,
    )
    if result.summary["status"] == "stopped":
        raise typer.Exit(INTERRUPTED_EXIT_CODE)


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

        evaluate_at_node(file, name, models, parse_overrides(assignments), out, trust_code)
    plan = Plan.read(file, parse_overrides(assignments))
    folder = RunFolder(out or Path("runs", file.stem))
    run_standalone_node(plan, name, folder, is_new_run=new_run)


def status(
    path: RunFolderOrFile,
    assignments: Assignments = None,
    follow: Annotated[bool, Option("--follow", help="Repeat until the run ends.")] = False,
) -> None:
    """Show each node's round, and whom it waits for."""
    from launcher.commands.status import show_status
    from launcher.monitoring.control_client import ControlClient

    show_status(ControlClient.from_path(path, parse_overrides(assignments)), follow)


def stop(path: RunFolderOrFile, assignments: Assignments = None) -> None:
    """Stop a run at a checkpoint."""
    from launcher.commands.stop import stop_run
    from launcher.monitoring.control_client import ControlClient

    stop_run(ControlClient.from_path(path, parse_overrides(assignments)))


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


def watch(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's or a node's directory.")],
    port: Annotated[int, Option(min=0, max=65535, help="On loopback. 0 takes a free one.")] = 0,
) -> None:
    """Serve the report live, with each node's round and whom it waits for."""
    from launcher.commands.watch import watch_run

    watch_run(folder, port)
