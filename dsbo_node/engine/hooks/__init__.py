"""Hooks add behaviour to the round loop, such as stopping rules and keeping the best model.

To add one, subclass `base.Hook` in a new module here, and list it in `catalog.py`. A hook that
ends the run subclasses `stopping_rule.StoppingRule` instead.
"""
