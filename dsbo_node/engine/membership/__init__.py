"""This package knows who takes part in each round, and carries the state over when that changes.

The agents that compute are the members, and a view is a set of members with the edges among them.
A `Membership` chooses the views, and the `ViewManager` carries its choices out.
"""
