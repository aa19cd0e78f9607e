"""The launcher is the `dsbo` command, and all that starts runs or reads their results.

It is private: the public names are in `dsbo`. It trains nothing itself. It checks a run's plan,
prepares the run directory, and has a backend start the nodes, or has the simulator run their engine
in this process. It then shows their events, and restarts a node that is lost. The nodes need no
launcher in order to agree on anything. Results, reports and comparisons are read from the run
directories afterwards.

To follow a run, read `cli`, then `runner`, then `backends` or `sim`.
docs/contributing/development.md lists every package in the order in which they import each other.
"""
