"""Random faults on real processes. `python -m tests.faults` injects 1,000 and checks every run.

A third of them strike runs with `absence`. Those must end with the bytes that a replay of their
views gives, and the others with the bytes of an undisturbed run.
"""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

import psutil

from tests.support.builders import (
    PROBLEMS,
    network,
    small,
    write,
)
from tests.support.outputs import (
    card,
    checkpoints_of,
    log_of,
    metrics_of,
    result_bytes,
    summary_of,
)
from tests.support.processes import DSBO, alive, cli, wait_until
from tests.support.proxy import Proxy

NAMES = "abcd"
ROUNDS, EVAL_EVERY = 600, 20
SILENCE = 1.5
FAST, MODULE = {"name": "dsgda-fast"}, network(dropout=0.1)["problem"]
LOCAL = {"name": "dsgda-local", "local_steps": 2}
IN_TURN = [[list(edge) for edge in edges.split()] for edges in ("ab cd ad", "bc da")]
VARIANTS = {
    "dsgda-fast": {"algorithm": FAST},
    "inner steps, directed and changing": {
        "algorithm": {"name": "dsgda-gt", "inner_steps": 2},
        "topology": {"kind": None, "directed": True, "sequence": IN_TURN},
    },
    "local variables, 4-bit": {
        "algorithm": FAST,
        "problem": {"name": "label-correction"},
        "compression": "4-bit",
    },
    "lossy, 8-bit": {
        "algorithm": {"name": "dsgda-gt"},
        "compression": "8-bit",
        "topology": {"links": {"loss": 0.2}},
    },
    "dsgda-local, lossy, 4-bit": {
        "algorithm": LOCAL,
        "problem": {"name": "data-cleaning", "params": {"tune_l2": True}},
        "compression": "4-bit",
        "topology": {"links": {"loss": 0.2}},
    },
    "BatchNorm": {"algorithm": FAST, "problem": MODULE},
    # The earlier run has another seed, so its frozen layer is not the one that `init` gives.
    "init_from": {
        "algorithm": LOCAL | {"local_steps": 1},
        "problem": MODULE,
        "init_from": "earlier",
    },
    "own algorithm, checkpoints by time": {
        "algorithm": {"name": f"{PROBLEMS / 'algorithms.py'}:Noisy"},
        "checkpoint_every": None,
    },
}
ABSENCE = {"absence": {"after": "1s"}}
ABSENCE_VARIANTS = {
    f"absence, {variant}": VARIANTS[variant] | ABSENCE
    for variant in (
        "local variables, 4-bit",
        "dsgda-local, lossy, 4-bit",
        "lossy, 8-bit",
        "BatchNorm",
    )
}
ALL_VARIANTS = VARIANTS | ABSENCE_VARIANTS


def settings_of(variant, nodes):
    usual = {"checkpoint_every": 15, "max_restarts": 1000, "timeouts": {"silence": f"{SILENCE}s"}}
    settings = small() | usual | ALL_VARIANTS[variant]
    topology = ALL_VARIANTS[variant].get("topology", {})
    settings["topology"] = {"kind": "ring", "nodes": nodes} | topology
    settings["algorithm"] = settings["algorithm"] | {"rounds": ROUNDS, "batch_size": 8}
    return settings


def run_undisturbed(folder, variant):
    """Into `folder`/calm. Trials of this variant then use the same folder."""
    file = write(folder, settings_of(variant, list(NAMES)))
    if "init_from" in VARIANTS[variant]:
        changes = ["--set=init_from=null", "--set=seed=7", "--set=algorithm.rounds=20"]
        assert cli("run", file, *changes, "--out", folder / "earlier").returncode == 0
    assert cli("run", file, "--out", folder / "calm").returncode == 0


class Trial:
    """One run, reached through relays, and the faults that can befall it."""

    def __init__(self, folder, proxies, variant, seed):
        self.out, self.proxies, self.random = folder / f"out-{seed}", proxies, random.Random(seed)
        nodes = {name: proxy.node for name, proxy in zip(NAMES, proxies, strict=True)}
        self.file = write(folder, settings_of(variant, nodes), f"run-{seed}.yaml")
        self.family = set()

    def launch(self, *flags):
        command = [*DSBO, "run", self.file, "--out", self.out, *flags]
        self.launcher = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def wait_for(self, condition, interval=0.0002):
        """Wait until the condition holds, and return False if the run has ended first.

        By default it looks very often, because some moments are very short.
        """

        def outcome():
            if condition():
                return "happened"
            return "ended" if self.launcher.poll() is not None else None

        return wait_until(outcome, interval=interval) == "happened"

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
        time.sleep(self.random.uniform(0, 0.08))  # This picks the moment of the second kill.
        return self.signal(self.random.choice(NAMES), signal.SIGKILL)

    def tear_and_kill(self, name):
        files = (self.out / "nodes" / name / "private").glob("checkpoint-*")
        with suppress(FileNotFoundError, ValueError):  # it has none just now
            newest = max(files, key=lambda path: int(path.stem.partition("-")[2]))
            os.truncate(newest, newest.stat().st_size - 9)
            return self.signal(name, signal.SIGKILL)
        return False

    def stop_and_resume(self, _):
        self.launcher.terminate()
        errors = self.launcher.communicate(timeout=60)[1]
        assert self.launcher.returncode in (0, 130), errors
        self.launch("--resume")
        return self.wait_until_running()

    def wait_until_running(self):
        """Until every node has started again, so that the next fault finds something to strike."""
        before = [self.count(name, "started") for name in NAMES]

        def all_started():
            now = (self.count(name, "started") for name in NAMES)
            return all(map(int.__gt__, now, before))

        self.wait_for(all_started, interval=0.02)
        return True

    def count(self, name, event):
        return log_of(self.out, name).count(f"event={event}")

    def freeze(self, name):
        frozen = self.signal(name, signal.SIGSTOP)
        time.sleep(self.random.uniform(0.2, 2 * SILENCE))  # This is the freeze's duration.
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
        time.sleep(self.random.uniform(SILENCE, 2 * SILENCE))  # This is its duration.
        for proxy in self.proxies:
            proxy.flowing.set()
        return True

    def kill_launcher(self, name):
        self.signal(name, 0)
        self.launcher.kill()
        self.launcher.wait()
        wait_until(lambda: not any(map(alive, self.family)), seconds=20)
        self.launch("--resume")
        return self.wait_until_running()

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

    # These strike only under `absence`.

    def stay_away(self, name):
        """Frozen until the others have gone on without it."""
        other = NAMES[NAMES.index(name) - 1]
        before = self.count(other, "view")

        def have_gone_on():
            return f"left={name}" in "".join(
                log_of(self.out, other).split("event=view")[before + 1 :]
            )

        if not (self.wait_until_whole() and self.signal(name, signal.SIGSTOP)):
            return False
        self.wait_for(have_gone_on, interval=0.02)
        time.sleep(self.random.uniform(0, 0.3))  # The absence lasts this much longer.
        return self.signal(name, signal.SIGCONT)

    def lose_disk(self, name):
        return self.wait_until_whole() and self._replace_folder(name, None)

    def restore_backup(self, name):
        folder, backup = self.out / "nodes" / name, self.out.with_name(f"{self.out.name}-backup")
        if not (self.wait_until_whole() and self._halt(name)):
            return False
        shutil.rmtree(backup, ignore_errors=True)
        shutil.copytree(folder, backup)
        self.signal(name, signal.SIGCONT)
        wanted = self.count(name, "committed") + self.random.randint(1, 3)
        is_old = self.wait_for(lambda: self.count(name, "committed") >= wanted)
        return is_old and self._replace_folder(name, backup)

    def _halt(self, name):
        if not self.signal(name, signal.SIGSTOP):
            return False
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(card(self.out, name)["pid"])
            wait_until(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        return True

    def _replace_folder(self, name, backup):
        folder, pid = self.out / "nodes" / name, card(self.out, name)["pid"]
        if not self._halt(name):
            return False
        lost = folder.rename(self.out.with_name(f"{self.out.name}-lost"))
        if backup:
            backup.rename(folder)
        os.kill(pid, signal.SIGKILL)
        shutil.rmtree(lost)
        self.wait_for(
            lambda: (folder / "node.json").exists() and card(self.out, name)["pid"] != pid
        )
        return True

    def crash_loop(self, name):
        """It dies whenever it has linked, until its neighbours no longer let it in."""
        neighbours = [NAMES[(NAMES.index(name) + side) % len(NAMES)] for side in (-1, 1)]

        def refusals():
            return sum(log_of(self.out, each).count("keeps breaking") for each in neighbours)

        if not self.wait_until_whole():
            return False
        wanted = refusals() + len(neighbours)
        while refusals() < wanted:
            links = self.count(name, "linked")
            self.signal(name, signal.SIGKILL)
            if not self.wait_for(
                lambda n=links: self.count(name, "linked") > n or refusals() >= wanted
            ):
                return False
        return True

    def wait_until_whole(self):
        """Until all nodes hold the newest checkpoint, so that losing one folder loses no round."""

        def is_whole():
            held = [set(checkpoints_of(self.out / "nodes" / name)) for name in NAMES]
            return max(set.intersection(*held), default=0) == max(set.union(*held), default=0) > 0

        return self.wait_for(is_whole, interval=0.005)

    def reach(self, done):
        def there():
            return any(line["round"] >= done for line in metrics_of(self.out))

        return self.wait_for(there, interval=0.005)

    def finish(self):
        _, errors = self.launcher.communicate(timeout=90)
        assert self.launcher.returncode == 0, errors


QUICK = ["kill_one", "kill_several", "kill_in_checkpoint", "kill_in_recovery", "tear_and_kill"]
SLOW = ["cut_connections", "freeze", "partition", "kill_launcher", "stop_and_resume"]
UNDER_ABSENCE = ["stay_away", "stay_away", "lose_disk", "restore_backup"]


def replay(out, variant):
    """Run again without faults, but with the views that the run has had. Gives the new folder."""
    settings = settings_of(variant, list(NAMES)) | {"absence": None, "checkpoint_every": ROUNDS}
    settings["topology"]["views"] = summary_of(out).get("views")
    again = out.with_name(f"{out.name}-replay")
    done = cli("run", write(out.parent, settings, f"{again.name}.yaml"), "--out", again)
    assert done.returncode == 0, done.stderr
    return again


def gather_from_sites(out):
    """As if each node had an --out of its own. Gives the gathered folder."""
    sites = out.with_name(f"{out.name}-sites")
    for name in NAMES:
        shutil.copytree(out / "nodes" / name, sites / name / "nodes" / name)
    done = cli("gather", *(sites / name for name in NAMES), "--out", sites / "all")
    assert done.returncode == 0, done.stderr
    return sites / "all"


def survive(folder, variant, seed, repeats=1):
    """Every kind of fault in a random order, the quick ones `repeats` times. Gives what struck."""
    struck, has_absence = [], variant in ABSENCE_VARIANTS
    with ExitStack() as stack:
        proxies = [stack.enter_context(Proxy()) for _ in NAMES]
        trial = Trial(folder, proxies, variant, seed)
        stack.callback(lambda: trial.launcher.kill())
        trial.launch()
        faults = QUICK * repeats + SLOW + UNDER_ABSENCE * has_absence
        if not ALL_VARIANTS[variant].get("checkpoint_every", True):  # the run would end first
            faults = [fault for fault in faults if fault != "kill_in_checkpoint"]
        trial.random.shuffle(faults)
        faults += ["crash_loop"] * has_absence  # its node is kept out for most of what is left
        moments = sorted(trial.random.choices(range(0, ROUNDS - 80, EVAL_EVERY), k=len(faults)))
        for moment, fault in zip(
            [*moments, moments[-1]], [*faults, "kill_at_the_end"], strict=True
        ):
            if trial.reach(moment) and getattr(trial, fault)(trial.random.choice(NAMES)):
                struck.append(fault)
        trial.finish()
    expected = replay(trial.out, variant) if has_absence else folder / "calm"
    assert result_bytes(trial.out) == result_bytes(expected), struck
    for name in summary_of(trial.out)["members"]:
        assert result_bytes(trial.out / "nodes" / name) == result_bytes(trial.out)
        assert len(list((trial.out / "nodes" / name / "private").glob("*checkpoint*"))) <= 3
    assert has_absence or summary_of(trial.out)["members"] == list(NAMES)
    assert result_bytes(gather_from_sites(trial.out)) == result_bytes(trial.out)
    rounds = [line["round"] for line in metrics_of(trial.out)]
    assert sorted(set(rounds)) == rounds, rounds
    assert set(range(0, ROUNDS + 1, EVAL_EVERY)) <= set(rounds)
    assert not any(map(alive, trial.family))
    return struck


def main(wanted=1000, at_once=2):
    """Two runs at once, since a run spends much of its time frozen or cut off."""
    tally, seeds, scratch = Counter(), itertools.count(), Path(tempfile.mkdtemp(prefix="faults-"))
    folders = {variant: scratch / str(number) for number, variant in enumerate(ALL_VARIANTS)}
    turns = {False: itertools.cycle(VARIANTS), True: itertools.cycle(ABSENCE_VARIANTS)}
    struck_by_kind, lock, failed = Counter(), threading.Lock(), threading.Event()
    print(f"A run that fails is left in {scratch}", flush=True)

    def next_run():
        """Every third run has `absence`, until either kind has had its share of the faults."""
        shares = {True: wanted / 3, False: 2 * wanted / 3}
        kinds = [kind for kind, share in shares.items() if struck_by_kind[kind] < share]
        if failed.is_set() or not kinds:
            return None
        seed = next(seeds)
        return seed, next(turns[seed % 3 == 0 if len(kinds) == 2 else kinds[0]])

    def work(_):
        while chosen := next_run():
            seed, variant = chosen
            if not folders[variant].exists():
                folders[variant].mkdir()
                if variant in VARIANTS:
                    run_undisturbed(folders[variant], variant)
            try:
                struck = survive(folders[variant], variant, seed, repeats=4)
            except BaseException as error:
                failed.set()
                error.add_note(f"in run {seed} ({variant}), in {folders[variant]}")
                raise
            with lock:
                tally.update(struck)
                struck_by_kind[variant in ABSENCE_VARIANTS] += len(struck)
            print(f"run {seed} ({variant}): identical; {tally.total()} faults so far", flush=True)

    with ThreadPool(at_once) as pool:
        list(pool.imap_unordered(work, range(at_once)))
    shutil.rmtree(scratch)
    print(", ".join(f"{fault} {count}" for fault, count in tally.most_common()))
    print(f"{tally.total()} faults, {struck_by_kind[True]} of them under absence")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
