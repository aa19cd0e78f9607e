"""This package turns a run file into a `Plan`, and checks that the plan can be run or resumed.

Start at `plan`. A plan is a validated run with its graph, and is what the engine and the launcher
are given.
"""
