"""These arguments and options are shared by several subcommands."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dsbo_node.config.document import parse_assignment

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


def parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    return dict(parse_assignment(text) for text in assignments or [])
