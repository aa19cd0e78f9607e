"""The lifecycle decides where a run goes on from, when it saves, and how it ends.

Nothing in this package does I/O or reads a clock. Start at `state_machine.py`.
"""
