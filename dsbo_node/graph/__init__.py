"""Topologies, mixing weights and their spectrum."""
