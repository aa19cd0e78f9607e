"""This package has what every layer uses: errors, warnings, size limits and optional libraries.

It imports nothing else of dsbo. Start at `errors`, which also says who may read an error's message.
"""
