"""This package gives each column of a file its role and its type."""
