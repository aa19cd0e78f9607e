"""This package scores models on the sites' rows, and decides what follows from the scores.

Start at `evaluator`. It gets the agents' mean model from `averaging`, has `scorer` apply that to
each split, and pools the sums of all sites. `model_quality_warnings` finds reasons to distrust the
metrics. `prediction_checks` and `suspects` look only at the final model.

To add a score:

1. Define its sums in `summaries.scores`, and give `SplitScores` a field for them, whose metrics it
   then returns. Fill that field in `prediction_sums`.
2. A private run has the score only if `privacy.scores` releases bounded sums for it, from which
   `summaries.noised_scores` computes it.
3. Say in `config.early_stopping` whether higher or lower is better.
4. If it is the main score of a kind of target, add it to `common.leading_scores`, so that summaries
   and reports show it. `model_quality_warnings.diagnose_trivial_model` then needs a case for it.
"""
