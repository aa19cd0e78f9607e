"""Scores, and the decision that a run has done enough."""
