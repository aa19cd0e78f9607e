"""This package scores one or two stored models on every site's rows, and trains nothing.

An evaluation is a run whose plan has an `EvaluationRun`, which `planning` reads. Nodes and the
simulator start as for any run, with the same links and lifecycle, but they run an `EvaluationJob`
in place of the engine. Start at `job`, which then does this:

1. `stored_model` loads each model, with a site's own effects where it finds them.
2. `site_rows` chooses the rows of each site and predicts for them. `labelled_file` reads a file as
   one model needs it, and `fitted_rows` finds the rows that the model was trained on.
3. `pooling` turns the predictions into sums and agrees on them, with `row_metrics` and `auc`.

`summary_file` declares what is written. Only that, `planning` and `job_choice` can be imported
without torch.
"""
