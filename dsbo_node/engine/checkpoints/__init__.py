"""This package commits a run's checkpoints together with all members, and finds them at a start.

Start at `checkpoint_manager`, which keeps the `commit_record` and refuses changed rows by their
`input_checksums`. `checkpointer` decides when a checkpoint is due. What a checkpoint holds, and how
it is stored, is defined in `dsbo_node.engine.state`.
"""
