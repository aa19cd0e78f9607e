import sys
from functools import partial

from benchmarks import (
    agreement,
    applications,
    commands,
    convergence,
    cross_validation,
    evaluation,
    files,
    fleets,
    graphs,
    intervals,
    membership,
    models,
    networks,
    outcomes,
    pretrained,
    privacy,
    resilience,
    runtime,
    secure_aggregation,
    slow_network,
    value,
    verdicts,
)

ALL = {
    **{f"models-{name}": part for name, part in models.PARTS.items()},
    **{f"value-{name}": part for name, part in value.PARTS.items()},
    **{f"files-{name}": part for name, part in files.PARTS.items()},
    "files-agreement": agreement.agreement,
    **{f"pretrained-{name}": part for name, part in pretrained.PARTS.items()},
    **{f"membership-{name}": part for name, part in membership.PARTS.items()},
    **{f"privacy-{name}": part for name, part in privacy.PARTS.items()},
    **{f"graphs-{name}": part for name, part in graphs.PARTS.items()},
    **{f"outcomes-{name}": part for name, part in outcomes.PARTS.items()},
    **{f"intervals-{name}": part for name, part in intervals.PARTS.items()},
    **{f"evaluate-{name}": part for name, part in evaluation.PARTS.items()},
    **{f"folds-{name}": part for name, part in cross_validation.PARTS.items()},
    **{f"verdicts-{name}": part for name, part in verdicts.PARTS.items()},
    **{f"secure-{name}": part for name, part in secure_aggregation.PARTS.items()},
    **{f"commands-{name}": part for name, part in commands.PARTS.items()},
    "target": convergence.time_to_target,
    "flower": convergence.whole_commands,
    "slow": slow_network.slow_network,
    "mlp": partial(networks.against_adam, "mlp"),
    "cnn": partial(networks.against_adam, "cnn"),
    "soba": convergence.soba,
    "upper": convergence.upper_level,
    "cleaning": applications.cleaning,
    "tables": applications.tables,
    "representation": applications.representation,
    "rows": applications.rows,
    "round": runtime.round_time,
    "recovery": resilience.recovery,
    "overheads": resilience.overheads,
    "scale": fleets.scale,
    "largest": fleets.largest,
    "prediction": fleets.prediction,
    "compression": fleets.compression,
    "crowd": fleets.crowd,
    "launch": runtime.launch,
    "memory": runtime.memory,
    "large": networks.large_model,
}

CHOICES = dict.fromkeys([*(name.partition("-")[0] for name in ALL), *ALL])

if unknown := set(sys.argv[1:]) - CHOICES.keys():
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(CHOICES)}")
for asked in sys.argv[1:] or ALL:
    for name in ALL:
        if asked in (name, name.partition("-")[0]):
            ALL[name]()
