"""This package defines what is optimised, and computes its gradients for the algorithms.

Start at `problem`, the interface that users and the built-in problems implement. `catalog` builds
the problem that a run file names, and `variable_layout` maps its variables to flat vectors. The
subpackage `oracles` differentiates it.

To add a problem, see `builtin`. To add a loss for a new kind of target, see `losses`. To add a
model, see `models.architectures`.
"""
