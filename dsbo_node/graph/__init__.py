"""This package builds the graph of a run from its topology: edges, weights and devices."""
