"""The first-order methods are composed of these parts.

A part keeps nothing that changes. Whatever does change lives in the method's state, which is
passed in, so that a checkpoint holds all of it. A part's constants are arguments with defaults.
`transforms.py` defines the interface of the parts that turn a gradient into an update.
"""
