"""`python -m benchmarks [NAME]...` prints the figures of docs/performance.md."""

import sys
from functools import partial

from benchmarks import (
    agreement,
    commands,
    convergence,
    cross_validation,
    evaluation,
    fleets,
    intervals,
    membership,
    models,
    networks,
    outcomes,
    pretrained,
    privacy,
    runtime,
    secure_aggregation,
    value,
    verdicts,
)

GROUPS = {
    "models": models,
    "outcomes": outcomes,
    "value": value,
    "pretrained": pretrained,
    "evaluate": evaluation,
    "folds": cross_validation,
    "intervals": intervals,
    "verdicts": verdicts,
    "privacy": privacy,
    "secure": secure_aggregation,
    "membership": membership,
    "commands": commands,
}
ALL = {
    **{
        f"{group}-{name}": part
        for group, module in GROUPS.items()
        for name, part in module.PARTS.items()
    },
    "agreement": agreement.agreement,
    "mlp": partial(networks.against_adam, "mlp"),
    "cnn": partial(networks.against_adam, "cnn"),
    "large": networks.large_model,
    "target": convergence.time_to_target,
    "flower": convergence.whole_commands,
    "round": runtime.round_time,
    "scale": fleets.scale,
    "prediction": fleets.prediction,
}
# Each of these takes 6 to 40 minutes, and runs only if it or its group is named.
LONG = {
    "models-tuning",
    "models-time",
    "pretrained-text",
    "pretrained-lora",
    "intervals-coverage",
    "secure-time",
    "membership-away",
    "commands-wide",
}
CHOICES = dict.fromkeys([*GROUPS, *ALL])

if unknown := set(sys.argv[1:]) - CHOICES.keys():
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(CHOICES)}")
for asked in sys.argv[1:] or [name for name in ALL if name not in LONG]:
    for name in ALL:
        if asked in (name, name.partition("-")[0]):
            ALL[name]()
