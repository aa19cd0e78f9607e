"""The engine runs a plan's rounds for the agents that one process holds. It has no sockets.

Theory of operation
-------------------

Nodes and the simulator run the same `Engine`. Whoever builds it supplies the three things in which
runs differ: a `Transport` that reaches the other agents, a `Membership` that says who takes part in
each round, and a `ReleasePolicy` that says in what form a site's statistics may leave it. Every
process makes the same calls on its transport in the same order, so each decision must rest on
numbers that all have agreed on.

A first start, a recovery and a resume take one path. The engine builds a `Setup` from the files,
narrows it down to the current members as an `ActiveView`, and starts the algorithm as for round 0.
Every part registers the records that it changes, and a checkpoint, if there is one, replaces them.

The `Trainer` then runs the only round loop. In each round an `AlgorithmRunner` takes the
algorithm's step, and now and then evaluates the mean model. All else that happens around a round is
a `Hook`. Between two rounds, the `RoundBoundary` obeys the lifecycle's command, commits a
checkpoint and changes the view. After the last round, the `OutputWriter` writes the results.

When a link breaks, the transport raises an exception, and the engine simply starts again. It may be
abandoned at any point, because a file is only ever replaced whole.

Reading order
-------------

Read `trainer` first, then `engine`, and then `active_view`. Each entry of this list imports only
those below it, which a contract in pyproject.toml enforces.

- `engine` puts the parts together, and `job` says what a node needs of it, or of other work.
- `outputs` writes metrics, results and the summary.
- `coordination` keeps the members in step, at a start and between two rounds.
- `checkpoints` commits and finds checkpoints, and `membership` carries state to other members.
- `trainer` has the round loop.
- `hooks` adds behaviour to that loop, such as stopping rules.
- `stepping` runs one step or one evaluation of the algorithm.
- `mixers` turns an algorithm's tensors into messages.
- `active_view` holds what the current members need for their rounds.
- `data_release` defines how a site releases what it computes.
- `evaluation` scores models.
- `start` builds the set-up.
- `comm` defines the transport, and `state` turns records into snapshots and files.
"""
