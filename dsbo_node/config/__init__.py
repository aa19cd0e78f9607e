"""This package defines the settings of a run file, and reads and validates them.

Start at `run`, whose model has a field for each section. Most sections have a module of their own.
`compatibility` refuses the `run_capabilities` that a run's method or problem does not support.
"""
