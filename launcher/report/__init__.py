"""`dsbo report`."""
