"""Set-up, the round loop, evaluation and checkpoints. No sockets."""
