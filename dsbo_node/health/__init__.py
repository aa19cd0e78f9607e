"""This package is the health probe for containers: `python -m dsbo_node.health RUN_DIR`."""
