"""This package loads each agent's rows, divides them into splits, and draws minibatches.

Start at `agent_data`, which has the types for one agent's rows. The sources of rows are the
subpackage `tables` for users' own files, `mnist` and `synthetic`. `partition` divides one source
among agents. During a run, `stacked_split` samples from a split, whose dense, sparse or lazy rows
lie in one of the `row_stores`. Random choices during a run come from `counter_rng`.

To add a file format, see `tables.readers`.
"""
