"""This package writes what a run leaves for its users: metrics, results, traffic and a summary."""
