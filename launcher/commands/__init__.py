"""The work behind each subcommand."""
