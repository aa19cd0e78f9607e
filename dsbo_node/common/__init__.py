"""This package has what every layer uses: errors, warnings, size limits and optional libraries."""
