"""This package upgrades what earlier releases stored. Nothing outside it knows their formats.

Each module has the current number of one format, and a function that its reader calls once, at
load. The function returns what today's code would have stored. Where an old run must behave
differently from a new one, the difference becomes an ordinary setting or field.

To change a format, raise its number unless the number is still unreleased, add to the step that
leads to that number, and describe the new format in docs/contributing/formats.md.
"""
