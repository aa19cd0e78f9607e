"""These modules release the scores of each evaluation: `evaluator` adds noise to bounded sums."""
