"""This package keeps a run's members in step with each other, at a start and between two rounds.

`run_starter` brings a process to the round that the run goes on from. `round_boundary` does what is
due between two rounds, and has `view_manager` enter each view that the `Membership` chooses.
"""
