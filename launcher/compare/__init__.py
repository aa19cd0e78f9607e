"""`dsbo compare`."""
