"""The algorithms are mathematics over tensors, written against an oracle and a mixer."""
