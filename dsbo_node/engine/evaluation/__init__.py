"""This package scores models on the sites' rows, and decides what follows from the scores."""
