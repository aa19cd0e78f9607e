"""This package scores models on the sites' rows, and decides what follows from the scores.

Start at `evaluator`. It gets the agents' mean model from `averaging`, has `scorer` apply that to
each split, and pools the sums of all sites. `diagnostics` finds reasons to distrust the metrics.
`confusion` and `suspects` look only at the final model.
"""
