"""This package runs single steps and evaluations of an algorithm. It has no loop.

Start at `algorithm_runner`. It builds the algorithm with its `algorithm_context`, and has
`divergence` explain a value that is no longer finite. `step_cost` estimates a step's time.
"""
