"""The launcher is the `dsbo` command, and all that starts runs or reads their results.

It is private: the public names are in `dsbo`. To follow a run, read `cli`, then `runner`, then
`backends`. docs/development.md lists every package in the order in which they import each other.
"""
