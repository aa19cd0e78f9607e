"""A user's own algorithm, whose state has tensors, a number and a list."""

from dsbo import Algorithm, State


class Descent(Algorithm):
    def start(self, x, y):
        return State(x=x, y=y, rate=0.01, calls=[0, "so far"])

    def step(self, state, done):
        mixing = self.mixer.send("y", y=[state.y])
        gradient = self.oracle.lower_gradient(state.x, state.y, self.oracle.draw())
        state.rate *= 0.999
        state.calls[0] += 1
        state.y = mixing.wait()[0] - state.rate * gradient
