"""This package holds the problems that a run file can name, with one module for each.

Start at `supervised_problem`, the base class of them all. It has two families. The subclasses of
`LinearProblem` train a linear model with closed-form gradients: `l2_tuning` and `data_cleaning`.
`WeightDecayTuning` and its subclasses train any `model` with autograd: `label_correction` and
`source_weighting`. `hyper_representation` belongs to neither.

To add a problem, subclass one of these, list it in `dsbo_node.problems.catalog`, and declare what
it supports in `dsbo_node.config.problem`.
"""
