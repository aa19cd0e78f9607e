"""The methods: mathematics over tensors, an oracle and a mixer."""
