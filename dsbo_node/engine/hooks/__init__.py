"""Hooks add behaviour to the round loop, such as stopping rules and keeping the best model.

Stopping on a metric needs no new hook. `early_stopping` applies the run file's `stop` section to
any metric, as in `stop: {metric: disagreement, target: 0.001}`. A further condition on that metric
is a setting in `config.early_stopping`, which `early_stopping.StopTracker` then applies.

To add a hook, subclass `base.Hook` in a new module here, and list it in `catalog.py`. One that ends
the run subclasses `stopping_rule.StoppingRule` instead, and has its settings in
`config.early_stopping` too.
"""
