"""This package defines the settings of a run file, and reads and validates them."""
