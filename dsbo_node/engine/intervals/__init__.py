"""This package estimates how sure the final model's coefficients or curves are.

Tuned penalties shrink a model, and training stops near the optimum and not at it. An interval
around the model's own weights would therefore miss the truth too often. So the sites go on from
the final model to the exact fit without those penalties, and take the covariance there. That fit
has nothing to tune, so it takes all rows but the test rows. The model itself stays as it is.

Start at `estimation`, which decides whether a run gets intervals and in which weights. `refit`
finds the exact fit and its covariance, from the sums that each `site_loss` gives. `sent_rows`
applies the rule for small numbers to those sums. A result stores the `weight_estimates`.
"""
