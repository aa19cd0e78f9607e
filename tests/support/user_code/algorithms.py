"""Users' algorithms that keep their state in every way that we have seen."""

import random

import torch

from dsbo import Algorithm, State


class Descent(Algorithm):
    def start(self, x, y):
        return State(x=x, y=y, rate=0.01, calls=[0, "so far"])

    def step(self, s, done):
        mixing = self.mixer.send("y", y=[s.y])
        gradient = self.oracle.lower_gradient(s.x, s.y, self.oracle.draw())
        s.y = mixing.wait()[0] - s.rate * self.direction(s, gradient)

    def direction(self, s, gradient):
        s.rate *= 0.999
        s.calls[0] += 1
        return gradient


class Momentum(State):
    def pushed(self, gradient):
        self.m = 0.5 * self.m + gradient
        return self.m


class Subclassed(Descent):
    def start(self, x, y):
        return Momentum(x=x, y=y, rate=0.01, m=torch.zeros_like(y))

    def direction(self, s, gradient):
        return s.pushed(gradient)


class Noisy(Descent):
    """Random numbers from both generators, a constant on `self`, and nested state."""

    def start(self, x, y):
        self.width = y.shape[1]
        return Momentum(
            x=x, y=y, rate=0.01, m=torch.zeros_like(y), past=[], by_round={}, pair=(y + 0, None)
        )

    def direction(self, s, gradient):
        noise = torch.randn(self.width) + torch.randn(self.width, generator=self.context.random)
        s.past = [*s.past[-2:], gradient]
        s.by_round = {len(s.past): State(norm=gradient.norm().numpy())}
        s.pair = (s.pair[0] / 2 + noise, s.by_round[len(s.past)].norm + 0)
        return s.pushed(sum(s.past) / 3) + 0.1 * s.pair[0]


class CountsOnSelf(Descent):
    count = 0

    def direction(self, s, gradient):
        self.count += 1
        return gradient / self.count


class DrawsFromPython(Descent):
    def direction(self, s, gradient):
        return gradient * random.random()


class Unsaveable(Descent):
    def start(self, x, y):
        return State(x=x, y=y, rate=0.01, calls=[0, {"schedule": lambda done: 1}])
