"""The algorithms are mathematics over tensors, written against an oracle and a mixer.

An algorithm gets gradients from the oracle and reaches other agents only through the mixer, so the
same code runs on nodes and in the simulator. Start at `base`, which has the interface, and then
read `baselines.d_soba`, a short example. The three `dsgda` methods are composed of `parts`, and
`catalog` finds the method that a run file names.
"""
