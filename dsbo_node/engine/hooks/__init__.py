"""Hooks add behaviour to the round loop: stopping rules, the best model, and checkpoints."""
