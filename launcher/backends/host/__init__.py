"""The host process runs one machine's nodes for a launcher: `python -m launcher.backends.host`.

Commands arrive on standard input and reports leave on standard output, as lines of JSON. `server`
is the loop that handles both, and `node_process` starts each node.

The launcher imports this file for `HOST_ARGUMENTS`, so it must not import the other two, which
load torch. Keep the module's path: through it a launcher learns that a host has another version.
"""

# -P keeps the working directory off the path, where a user's launcher.py would shadow ours.
HOST_ARGUMENTS = ("-P", "-m", "launcher.backends.host")
