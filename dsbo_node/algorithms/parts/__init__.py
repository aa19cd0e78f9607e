"""Pieces that methods are composed of. Each owns a state of its own."""
