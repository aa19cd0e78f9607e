"""Users' algorithms that keep their state in every way that we have seen."""

import random
import time
from pathlib import Path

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


class Held(Descent):
    """Goes no further than round N while a file hold-N exists, so that a test can take its time."""

    def step(self, s, done):
        while Path(f"hold-{done}").exists():
            time.sleep(0.01)  # This is the slow step, whose length the test decides.
        super().step(s, done)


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


class Bypassing(Descent):
    """Reads other agents without the mixer, in the way that `leak` names."""

    defaults = {"leak": "none"}  # noqa: RUF012

    def start(self, x, y):
        s = super().start(x, y)
        if self.settings.leak == "start":
            s.y = y - 0.01 * self.oracle.lower_gradient(x, y, self.oracle.everything()).mean(0)
        return s

    def step(self, s, done):
        super().step(s, done)
        if self.settings.leak == "late" and done == 14:
            s.y = 0.99 * s.y + 0.01 * s.y.mean(0)
        if self.settings.leak == "branch" and s.y[:, 0].std() > 0:
            self.mixer.send("again", y=[s.y]).wait()

    def direction(self, s, gradient):
        leaks = {
            "norm": lambda: gradient / gradient.norm(),
            "mean": lambda: gradient.mean(0),
            "first": lambda: gradient[0],
            "last": lambda: gradient[-1],
            "roll": lambda: gradient.roll(1, 0),
            "max": lambda: gradient / gradient.abs().max().item(),
            "noisy": lambda: gradient.mean(0) * random.random(),
        }
        return leaks.get(self.settings.leak, lambda: gradient)()

    def result(self, s):
        return s.x, s.y.mean(0).expand_as(s.y) if self.settings.leak == "result" else s.y


class Careful(Descent):
    """Honest, though it does all that looks like reading other agents."""

    def direction(self, s, gradient):
        largest = self.mixer.agree(gradient.norm(dim=1), "max")
        mean = self.mixer.agree(gradient, "sum") / self.context.agents
        if not gradient.isfinite().all():
            raise ValueError("not finite")
        s.x = s.x + 0.01 * mean.norm()  # so x stays the same at all agents
        with torch.enable_grad():
            y = s.y.clone().requires_grad_()
            loss = self.oracle.losses("upper", s.x, y, self.oracle.draw()).sum()
            (upper,) = torch.autograd.grad(loss, y)
        noise = torch.randn_like(y) + torch.randn(y.shape, generator=self.context.random)
        return gradient / largest.item() + s.x[0].sum() * upper + 0.1 * noise


class DrawsUnseeded(Descent):
    def direction(self, s, gradient):
        return gradient * random.SystemRandom().random()
