"""The backends start a run's node processes on this machine, over SSH or under Slurm.

A backend starts one host process on each machine, and that process starts the machine's nodes.
Start with `base`, which says what a backend does, and `local`, which is the simplest. `remote`
holds what `ssh` and `slurm` share. `host` is the program that runs on each machine, and
`host_connection` is the launcher's end of its pipes.
"""
