"""This module joins the subcommands of `dsbo`, in the order in which its help lists them."""

from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from launcher.cli import preparing, results, running

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


app.command(cls=_MultipleFilesCommand)(preparing.init)
for _command in (
    preparing.describe,
    preparing.check,
    running.run,
    running.evaluate,
    running.node,
    results.predict,
    results.export,
    running.status,
    running.stop,
    preparing.certs,
    preparing.deploy,
    results.gather,
    running.compare,
    results.report,
    running.watch,
):
    app.command()(_command)
