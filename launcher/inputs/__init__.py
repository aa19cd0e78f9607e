"""This package checks and converts what a caller hands to dsbo, other than the text of a run file.

`api_argument_checks` checks the arguments of the public Python functions. `in_memory_tables` finds
DataFrames and arrays in the settings, and `table_writer` turns each into a file.
`trusted_code_resolver` decides whether the code that a stored run names may run.
"""
