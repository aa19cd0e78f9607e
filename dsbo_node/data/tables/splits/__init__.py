"""This package decides which rows each site has in which split."""
