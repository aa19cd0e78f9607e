"""This package checks that a user's algorithm reaches other agents only through the mixer.

In the simulator a tensor holds all agents' rows, so `y.mean(0)` or `gradient.norm()` reads what no
node could. To notice this, we run shadows beside the algorithm. A shadow is a second instance that
gets the same start and the same answers from the oracle and the mixer, but with one agent's row in
place of every row. That is all that this agent's node would know, so in that row the shadow must
make the same calls and reach the same result. It keeps the length of the agent axis, so that it
draws the same random numbers and rounds in the same way.

Start with `check`. `shadowed_algorithm` steps the instances together, `call_recording` hands the
answers from one to the others, and `agent_rows` selects and compares what one agent sees.
"""
