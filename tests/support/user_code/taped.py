"""For the wire test. Importing it makes a node record its noised sums, or replay recorded ones.

$TAPE is the folder. $WITHOUT names a protection to take out.
"""

import os
import secrets
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from private import Logistic
from torch import nn

from dsbo_node.data.tables import noised_levels, source
from dsbo_node.engine import engine, rounds
from dsbo_node.engine.comm.private_transport import PrivateTransport
from dsbo_node.engine.start import loading, setup
from dsbo_node.privacy.curator import Curator
from dsbo_node.summaries.rows import NoisedRowCounts


class Taped(Logistic):
    pass


def mlp(features, outputs):
    return nn.Sequential(nn.Linear(features, 4), nn.ReLU(), nn.Linear(4, outputs))


def _tape():
    ask, numbers = Curator.ask, count()

    def taped_ask(self, *query, **about):
        secret = ask(self, *query, **about)
        noised = secret.noised

        def taped_noised(values, *noise):
            file = Path(os.environ["TAPE"], f"{self.site}-{next(numbers)}.npy")
            if not file.exists():
                np.save(file, noised(values, *noise))
            return np.load(file)

        secret.noised = taped_noised
        return secret

    Curator.ask = taped_ask
    secrets.randbits = lambda bits: 1  # it tells two tries at a run apart, and reads no rows


def _without_noise(exact, curator):
    return NoisedRowCounts(exact.agents, exact.train, exact.val, exact.holdout, exact.by_class)


def _take_out(protection):
    oracle, gather = setup.Setup.oracle, engine.gather_traffic
    PrivateTransport._prepare_to_send = lambda self, disclosures: None
    owner, name, replacement = {
        "gradients": (setup.Setup, "oracle", lambda self: oracle(self, exact=True)),
        "scores": (rounds, "PrivateEvaluator", lambda *given: rounds.ExactEvaluator(*given[:3])),
        "tables": (source, "PrivateAgreement", lambda *given: source.Agreement(*given[:-1])),
        "threshold": (noised_levels, "NormalDist", lambda: SimpleNamespace(inv_cdf=lambda p: 99)),
        "classes": (loading, "_noised", _without_noise),
        "histograms": (
            Curator,
            "sampled_histogram",
            lambda self, bins, size: (np.bincount(bins, minlength=size).astype(float), 1.0),
        ),
        "init": (setup, "blanked", lambda data: data),
        "times": (engine, "gather_traffic", lambda *given: gather(*given[:3], True)),
    }[protection]
    setattr(owner, name, replacement)


_tape()
if os.environ.get("WITHOUT"):
    _take_out(os.environ["WITHOUT"])
