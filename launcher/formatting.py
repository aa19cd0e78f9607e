"""Gives the checks the old names of the functions that are now in `launcher.terminal`."""

from launcher.terminal.formatting import format_bytes as size
from launcher.terminal.formatting import format_count as counted
from launcher.terminal.run_descriptions import describe_class_counts as classes
from launcher.terminal.run_descriptions import describe_plan as title
from launcher.terminal.run_descriptions import describe_step_sizes as steps

__all__ = ["classes", "counted", "size", "steps", "title"]
