"""This package knows who takes part in each round, and carries the state over when that changes.

The agents that compute are the members, and a view is a set of members with the edges among them.
Start at `base`, whose `Membership` chooses the views. `view_transition` carries the state over to
the next one, when the `ViewManager` in `dsbo_node.engine.coordination` asks for that.
"""
