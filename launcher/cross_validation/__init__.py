"""A cross-validation repeats a finished run in folds, each of which is an ordinary run.

Start at `fold_plans`, which derives the folds' settings, with their `fold_folders`. The nodes of a
fold set its test rows aside, as `dsbo_node.data.tables.splits.folds` describes, and score them as
any test rows. A site that is left out is scored afterwards, by an evaluation. `pooling` joins the
folds' scores. `launcher.runner.cross_validation` runs all this.
"""
