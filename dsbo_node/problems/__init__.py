"""The problem interface, the gradient oracle and the built-in problems."""
