"""This package turns typed columns into a model's features."""
