"""The `dsbo` command. Private: the public names are in `dsbo`."""
