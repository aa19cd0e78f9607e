"""This package reads a run directory for its user.

Start with `result`, which holds `dsbo.Result`.
"""
