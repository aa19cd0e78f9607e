"""This module runs the host process, or one of its nodes where nodes cannot be forked."""

import os
import sys

from dsbo_node.common.fast_imports import without_garbage_collection

with without_garbage_collection():
    from launcher.backends.host.node_process import NODE_FLAG, run_node_from_stdin
    from launcher.backends.host.server import HostServer

if __name__ == "__main__":
    if sys.argv[1:] == [NODE_FLAG]:
        run_node_from_stdin()
    HostServer().serve()
    os._exit(0)  # Unloading torch would take longer than some runs.
