"""These subcommands use what a run has written."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dsbo_node.common.fast_imports import without_garbage_collection
from launcher.cli.options import ModelFolder, ModelNode, SurvivalTimes, TrustCode, parse_overrides
from launcher.terminal.work_progress import show_progress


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
    device: Annotated[str, Option(help="cpu, cuda or cuda:N.")] = "cpu",
) -> None:
    """Apply a run's model to new rows."""
    with without_garbage_collection():
        from launcher.commands.predict import write_predictions
        from launcher.prediction.model_folders import find_node_folder

    folder = find_node_folder(folder, node)
    write_predictions(folder, file, out, parse_overrides(assignments), trust_code, at, device)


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


def gather(
    sources: Annotated[list[str], Argument(help="Folders, HOST:FOLDER, or Kubernetes manifests.")],
    out: Annotated[Path, Option(metavar="DIR", help="The new run directory.")],
) -> None:
    """Collect the output of nodes that others started. Nothing private is copied."""
    from launcher.commands.gather import gather_outputs

    gather_outputs(sources, out)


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
