"""The simulator runs all agents in one process, with a leading agent axis on every tensor."""
