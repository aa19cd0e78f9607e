"""The work behind the subcommands of `dsbo`, in one module for each.

Each module is named after its subcommand, and begins with the function that `launcher.cli` calls.
The subcommands `run`, `node`, `compare`, `report` and `deploy` are large enough to have packages of
their own: `runner`, `compare`, `report` and `deploy`.
"""
