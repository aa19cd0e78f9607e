"""This package builds the graph of a run from its topology: edges, weights and devices.

Start at `graph`. Every graph has a schedule of mixing weights, and that of a plain graph has one
phase. `membership_schedule` says which of its nodes the run file plans for each round.
"""
