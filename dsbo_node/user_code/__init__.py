"""This package imports users' own Python files, and remembers which of them they trust.

`local_imports` finds and reloads the modules that such a file imports from its own folder.
`trust_store` keeps a run directory from bringing in code that its reader has never run.
"""
