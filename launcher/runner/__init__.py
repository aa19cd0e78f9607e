"""This package takes one run from its settings to its result, on any backend.

Start with `api`, which holds `dsbo.run`. It applies the `preflight_checks`, opens a
`run_directory`, and hands the plan to `execution`. While real nodes run, the `coordinator` is the
launcher's main loop. `cross_validation` then runs any folds. `standalone_node` runs a single node
without a launcher, for `dsbo node`.
"""
