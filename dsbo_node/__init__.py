"""This package has all that one node needs. It is private: the public names are in `dsbo`.

A run file is validated by `config`, and `planning` turns it into a plan with a `graph`. The
`engine` sets the plan's `problems` up on the rows that `data` loads, and runs rounds of one of the
`algorithms`. On a real node, `net` carries the engine's messages to the neighbours, `lifecycle`
decides when to save, recover and end, and `node` joins the three in one process. The simulator, in
`launcher`, runs the same engine without a network.

To follow the mathematics, read `algorithms.baselines.d_soba` and then `engine`. To follow a real
node, start at `node`. To see what leaves a site, read `summaries` and `privacy`.
docs/contributing/development.md lists every package in the order in which they import each other.
"""
