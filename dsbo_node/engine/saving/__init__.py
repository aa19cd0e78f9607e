"""Saves a run's state in checkpoints, restores it, and checks that nothing else has changed."""
