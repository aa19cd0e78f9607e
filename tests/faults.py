"""Random faults on real processes. `python -m tests.faults` injects 100 and checks every run."""

import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.support.builders import (
    small,
    write,
)
from tests.support.outputs import (
    card,
    metrics_of,
    result_bytes,
)
from tests.support.processes import DSBO, alive, wait_until
from tests.support.proxy import Proxy

NAMES = "abcd"
ROUNDS, EVAL_EVERY = 600, 20
SILENCE = 1.5
VARIANTS = [
    {"algorithm": {"name": "dsgda-fast"}},
    {"algorithm": {"name": "dsgda-gt", "inner_steps": 2}},
    {
        "algorithm": {"name": "dsgda-fast"},
        "problem": {"name": "data-cleaning"},
        "compression": "4-bit",
    },
    {"algorithm": {"name": "dsgda-gt"}, "compression": "8-bit", "links": {"loss": 0.2}},
]


class Trial:
    """One run, reached through relays, and the faults that can befall it."""

    def __init__(self, folder, proxies, variant, seed):
        self.out, self.proxies, self.random = folder / "out", proxies, random.Random(seed)
        nodes = {name: proxy.node for name, proxy in zip(NAMES, proxies, strict=True)}
        settings = small(topology={"kind": "ring", "nodes": nodes}, seed=seed) | variant
        settings["topology"]["links"] = settings.pop("links", None)
        settings["algorithm"] = settings["algorithm"] | {"rounds": ROUNDS, "batch_size": 8}
        settings |= {
            "checkpoint_every": 15,
            "max_restarts": 100,
            "timeouts": {"silence": f"{SILENCE}s"},
        }
        self.file, self.family = write(folder, settings), set()

    def launch(self, *flags, out=None):
        command = [*DSBO, "run", self.file, "--out", out or self.out, *flags]
        self.launcher = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def wait_for(self, condition):
        """False if the run ended first. It spins, because some moments are very short."""
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "the run hangs"
            if self.launcher.poll() is not None:
                return False
            time.sleep(0.0002)
        return True

    def signal(self, name, number):
        """To a process that the launcher started, never to a stranger with a recycled id."""
        pid = card(self.out, name)["pid"]
        with suppress(psutil.NoSuchProcess):
            self.family |= {
                p.pid for p in psutil.Process(self.launcher.pid).children(recursive=True)
            }
        if pid not in self.family or not alive(pid):
            return False
        with suppress(ProcessLookupError):
            os.kill(pid, number)
            return True
        return False

    def kill_one(self, name):
        return self.signal(name, self.random.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))

    def kill_several(self, _):
        return (
            sum(
                self.signal(n, signal.SIGKILL)
                for n in self.random.sample(NAMES, self.random.randint(2, 4))
            )
            > 1
        )

    def kill_in_checkpoint(self, name):
        private = self.out / "nodes" / name / "private"
        return self.wait_for(lambda: any(private.glob(".checkpoint-*"))) and self.signal(
            name, signal.SIGKILL
        )

    def kill_in_recovery(self, name):
        before = card(self.out, name)["pid"]
        if not self.signal(name, signal.SIGKILL) or not self.wait_for(
            lambda: card(self.out, name)["pid"] != before
        ):
            return False
        time.sleep(self.random.uniform(0, 0.08))
        return self.signal(self.random.choice(NAMES), signal.SIGKILL)

    def freeze(self, name):
        frozen = self.signal(name, signal.SIGSTOP)
        time.sleep(self.random.uniform(0.2, 2 * SILENCE))
        return self.signal(name, signal.SIGCONT) and frozen

    def cut_connections(self, _):
        for proxy in self.random.sample(
            self.proxies[1:], self.random.randint(1, 3)
        ):  # a only dials
            proxy.cut()
        return True

    def partition(self, _):
        """These two relays carry every edge between {a, d} and {b, c}, and a-d too."""
        for proxy in self.proxies[1::2]:
            proxy.flowing.clear()
        time.sleep(self.random.uniform(SILENCE, 2 * SILENCE))
        for proxy in self.proxies:
            proxy.flowing.set()
        return True

    def kill_launcher(self, name):
        self.signal(name, 0)
        self.launcher.kill()
        self.launcher.wait()
        wait_until(lambda: not any(map(alive, self.family)), seconds=10)
        self.launch("--resume")
        return True

    def kill_at_the_end(self, name):
        sign = self.random.choice(
            [
                f"private/checkpoint-{ROUNDS}.safetensors",
                "result.safetensors",
                "private/finished.json",
            ]
        )
        return self.wait_for((self.out / "nodes" / name / sign).exists) and self.signal(
            name, signal.SIGKILL
        )

    def reach(self, done):
        def there():
            time.sleep(0.005)
            return any(line["round"] >= done for line in metrics_of(self.out))

        return self.wait_for(there)

    def finish(self):
        _, errors = self.launcher.communicate(timeout=90)
        assert self.launcher.returncode == 0, errors


MIDWAY = [
    "kill_one",
    "kill_several",
    "kill_in_checkpoint",
    "kill_in_recovery",
    "freeze",
    "cut_connections",
    "partition",
    "kill_launcher",
]


def survive(folder, seed):
    """Every kind of fault once, in a random order. Returns those that struck."""
    struck = []
    with ExitStack() as stack:
        proxies = [stack.enter_context(Proxy()) for _ in NAMES]
        trial = Trial(folder, proxies, VARIANTS[seed % len(VARIANTS)], seed)
        stack.callback(lambda: trial.launcher.kill())
        trial.launch(out=folder / "calm")
        trial.finish()
        trial.launch()
        moments = sorted(trial.random.sample(range(0, ROUNDS - 100, EVAL_EVERY), len(MIDWAY)))
        faults = [*trial.random.sample(MIDWAY, len(MIDWAY)), "kill_at_the_end"]
        for moment, fault in zip([*moments, moments[-1]], faults, strict=True):
            if trial.reach(moment) and getattr(trial, fault)(trial.random.choice(NAMES)):
                struck.append(fault)
        trial.finish()
    assert result_bytes(trial.out) == result_bytes(folder / "calm"), struck
    for name in NAMES:
        assert result_bytes(trial.out / "nodes" / name) == result_bytes(trial.out)
        assert len(list((trial.out / "nodes" / name / "private").glob("*checkpoint*"))) <= 3
    rounds = [line["round"] for line in metrics_of(trial.out)]
    assert sorted(set(rounds)) == rounds, rounds
    assert set(range(0, ROUNDS + 1, EVAL_EVERY)) <= set(rounds)
    assert not any(map(alive, trial.family))
    return struck


def main(wanted=100):
    tally = Counter()
    for seed in itertools.count():
        with tempfile.TemporaryDirectory() as folder:
            tally.update(survive(Path(folder), seed))
        print(f"run {seed}: identical; {tally.total()} faults so far", flush=True)
        if tally.total() >= wanted:
            print(", ".join(f"{fault} {count}" for fault, count in tally.most_common()))
            return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
