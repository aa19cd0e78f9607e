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

from dsbo_node.data.tables.agreement.exact_protocol import ExactAgreement
from dsbo_node.engine.data_release.non_private import (
    NonPrivateReleasePolicy,
    NonPrivateSetupRelease,
)
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.policy import PrivateReleasePolicy
from dsbo_node.privacy.setup import release, table_levels
from dsbo_node.privacy.setup.release import PrivateSetupRelease
from dsbo_node.privacy.setup.table_agreement import PrivateTableRelease
from dsbo_node.privacy.transport import PrivateTransport
from dsbo_node.summaries.rows import NoisedRowCounts


class Taped(Logistic):
    pass


def mlp(features, outputs):
    return nn.Sequential(nn.Linear(features, 4), nn.ReLU(), nn.Linear(4, outputs))


def _tape():
    try_spend, numbers = PrivacyBudget.try_spend, count()

    def taped_try_spend(self, *query, **about):
        source = try_spend(self, *query, **about)
        noised = source.add_noise

        def taped_noised(values, *noise):
            file = Path(os.environ["TAPE"], f"{self.site}-{next(numbers)}.npy")
            if not file.exists():
                np.save(file, noised(values, *noise))
            return np.load(file)

        source.add_noise = taped_noised
        return source

    PrivacyBudget.try_spend = taped_try_spend
    secrets.randbits = lambda bits: 1  # it tells two tries at a run apart, and reads no rows


def _without_noise(exact, budget):
    return NoisedRowCounts(exact.agents, exact.train, exact.val, exact.holdout, exact.by_class)


def _take_out(protection):
    PrivateTransport._prepare_to_send = lambda self, disclosures: None
    owner, name, replacement = {
        "gradients": (PrivateReleasePolicy, "build_oracle", NonPrivateReleasePolicy.build_oracle),
        "scores": (
            PrivateReleasePolicy,
            "build_evaluator",
            NonPrivateReleasePolicy.build_evaluator,
        ),
        "tables": (
            PrivateTableRelease,
            "build_agreement",
            lambda self, inputs: ExactAgreement(inputs),
        ),
        "threshold": (table_levels, "NormalDist", lambda: SimpleNamespace(inv_cdf=lambda p: 99)),
        "classes": (release, "release_row_counts", _without_noise),
        "histograms": (
            PrivacyBudget,
            "release_sampled_histogram",
            lambda self, bins, size: (np.bincount(bins, minlength=size).astype(float), 1.0),
        ),
        "init": (PrivateSetupRelease, "prepare_for_init", NonPrivateSetupRelease.prepare_for_init),
        "times": (PrivateReleasePolicy, "may_send_times", NonPrivateReleasePolicy.may_send_times),
    }[protection]
    setattr(owner, name, replacement)


_tape()
if os.environ.get("WITHOUT"):
    _take_out(os.environ["WITHOUT"])
