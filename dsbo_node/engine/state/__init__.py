"""This package turns a run's state into snapshots, and stores them as files.

Start at `state_registry`, with which every part registers the records that it changes. `progress`
and `view_history` are the two records that many parts read. `checkpoint_folder` stores snapshots
as `tensor_files`.
"""
