"""Readers, partitions and sampling."""
