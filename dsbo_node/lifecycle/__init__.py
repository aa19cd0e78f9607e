"""Decides where a run goes on from, when it saves, and how it ends. Nothing here does I/O.

Start at `machine.py`.
"""
