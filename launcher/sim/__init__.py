"""All agents in one process, on a leading agent axis."""
