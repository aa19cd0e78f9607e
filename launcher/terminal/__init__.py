"""This package deals with the user's terminal: messages, a run's progress, and Ctrl-C.

Start with `console`, through which notes and warnings are printed.
"""
