"""Takes one run from its settings to its result, on any backend.

Start with `api`, which holds `dsbo.run`. The `coordinator` is the launcher's main loop while real
nodes run. `standalone_node` runs a single node without a launcher, for `dsbo node`.
"""
