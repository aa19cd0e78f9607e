"""This package does the work behind the subcommands of `dsbo`, which `launcher.cli` calls.

A module's name begins with its subcommand, so start with the one that is named just like that.
`compare`, `report` and `deploy` have packages of their own, and `run` and `node` are in `runner`.
"""
