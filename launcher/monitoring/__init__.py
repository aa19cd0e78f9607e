"""Asks the nodes of a run in progress how they are doing, for `status`, `stop` and `watch`.

Start with `control_client`, which calls each node's Control service.
"""
