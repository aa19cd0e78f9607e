"""The simulator runs all agents in one process, with a leading agent axis on every tensor.

It runs the same engine as a node does, and supplies its own `transport` and `membership`. Time
passes on a virtual `clock`. `dry_run` runs rounds without writing any file.
"""
