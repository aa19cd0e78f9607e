"""Algorithms that only mix, from each agent's own first gradient."""

from dsbo import Algorithm, Pushed, State


class Averaging(Algorithm):
    def start(self, x, y):
        own = self.oracle.upper_gradients(x, y, self.oracle.draw())[1]
        return State(x=x, y=own, first=own.clone(), w=x.new_ones(len(x), 1))

    def step(self, s, done):
        mixing = self.mixer.send("y", y=[s.y])
        s.y.zero_()  # what was sent must not depend on it any more
        (s.y,) = mixing.wait()


class Pushing(Averaging):
    def step(self, s, done):
        (s.y,) = self.mixer.send("y", y=[Pushed(s.y)]).wait()


class PushSum(Averaging):
    def step(self, s, done):
        s.y, s.w = self.mixer.send("y", y=[Pushed(s.y)], means=[Pushed(s.w)]).wait()


class TwoChannels(Averaging):
    def step(self, s, done):
        (s.y,) = self.mixer.send("y", y=[s.y]).wait()
        (s.w,) = self.mixer.send("w", means=[s.w]).wait()
