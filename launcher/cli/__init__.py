"""This package is the `dsbo` command line.

`main` is the entry point. `subcommands` joins what `preparing`, `running` and `results` declare.
A subcommand's docstring is its help text. Each imports its work from the packages below this one
only when it is called, so that no command waits for torch, gRPC or Arrow unless it needs them.
"""

import atexit
import gc
import io
import os
import sys

from dsbo_node.common.errors import DsboError
from dsbo_node.common.fast_imports import without_garbage_collection
from dsbo_node.user_code.local_imports import USER_MODULE_PREFIX


def main() -> None:
    """Run the command, and turn a `DsboError` into a message and an exit code."""
    with without_garbage_collection():
        from launcher.cli.subcommands import app
        from launcher.provisioning.node_environment import GRPC_VERBOSITY, RESOLVER

    atexit.register(_skip_last_garbage_collection)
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


def _skip_last_garbage_collection() -> None:
    """Save more time than some commands take, unless a user's code may have left a file open."""
    if not any(name.startswith(USER_MODULE_PREFIX) for name in list(sys.modules)):
        gc.freeze()
