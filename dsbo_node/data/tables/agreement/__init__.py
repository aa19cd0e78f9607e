"""This package lets sites compare their columns and come to one encoder."""
