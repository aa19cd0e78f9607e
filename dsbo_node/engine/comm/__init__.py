"""This package carries tensors between agents: the mixers, compression, and the transport."""
