"""This package writes files durably and safely. It knows nothing of a run directory's layout.

Start at `durable_storage`, which replaces a file so that a crash cannot leave half of it.
"""
