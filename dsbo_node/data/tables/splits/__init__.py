"""This package decides which rows each site has in which split.

Start at `assignment`, which draws the splits that no file gives, and returns the `site_splits`.

- A `table_splitter` decides how many of a table's rows each split gets.
- `splitters` choose the rows: at random, by whole groups, or the latest first.
- `folds` changes the splits into those of one fold of a cross-validation.
- `groups` finds the rows that belong together, such as one patient's visits.
- `partitioning` divides one set of files among the nodes, for an experiment.
- `split_overlap_check` refuses files that give the same rows, or the same people, to two splits.
- `row_hashes` lets a site know its rows again in a later run.
"""
