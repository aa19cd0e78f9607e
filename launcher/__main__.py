"""This module makes `python -m launcher` run the `dsbo` command."""

from launcher.cli import main

main()
