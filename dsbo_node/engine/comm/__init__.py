"""This package defines how the engine reaches other agents, and counts what that costs.

Start at `transport`, the protocol that `dsbo_node.net` and the simulator implement. Both apply the
formula in `mixing_matrix`, and slow down by the `timing_model`. `costs` adds up a run's traffic.
"""
