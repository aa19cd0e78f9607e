"""This package gives nodes on other machines what they need: a host, certificates and files.

The SSH and Slurm backends and `dsbo deploy` share these modules, each of which stands by itself.
"""
