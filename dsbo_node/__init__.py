"""All that one agent needs. Private: the public names are in `dsbo`."""
