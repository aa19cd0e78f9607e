"""This package imports users' own Python files, and remembers which of them they trust."""
