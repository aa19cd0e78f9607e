"""This package knows what a run directory holds, and who may read each file in it.

Start with `layout`, which names every file.
"""
