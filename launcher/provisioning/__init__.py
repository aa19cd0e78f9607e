"""What nodes on other machines need before they start: a host, certificates and files.

The SSH and Slurm backends and `dsbo deploy` share these modules, each of which stands by itself.
"""
