"""The typed model of run files. Imports no torch, so mistakes are reported at once."""
