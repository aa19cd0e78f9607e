"""This package is the `dsbo` command line.

`main` is the entry point. `subcommands` declares every subcommand with its options, and hands the
work to the packages below this one.
"""

import atexit
import gc
import io
import os
import sys

from dsbo_node.common.errors import DsboError
from dsbo_node.common.fast_imports import without_garbage_collection


def main() -> None:
    """Run the command, and turn a `DsboError` into a message and an exit code."""
    with without_garbage_collection():
        from launcher.cli.subcommands import app
        from launcher.provisioning.node_environment import GRPC_VERBOSITY, RESOLVER

    atexit.register(gc.freeze)  # Searching torch for garbage would take longer than some commands.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack letters like ρ.
    # gRPC reads these when a subcommand imports it.
    os.environ.setdefault("GRPC_VERBOSITY", GRPC_VERBOSITY)
    os.environ.setdefault("GRPC_DNS_RESOLVER", RESOLVER)
    try:
        app(prog_name="dsbo")
    except DsboError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
