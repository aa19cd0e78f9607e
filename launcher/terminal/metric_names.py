"""This module names the groups of metrics that the terminal and the reports show together."""

from dsbo_node.common.leading_scores import name_leading_scores
from dsbo_node.run_directory.metrics_file import Metrics

# These metrics fall towards 0 as a run converges, so they are drawn on a logarithmic axis.
CONVERGENCE_METRICS = (
    "disagreement",
    "x_disagreement",
    "consensus_error",
    "hypergradient_norm",
    "true_hypergradient_norm",
)
# The metrics with these beginnings score each agent's own copy of the model, and not their mean.
OWN_MODEL_PREFIXES = ("local_test_", "own_test_")


def find_local_model_score(metrics: Metrics) -> str | None:
    """Return the name of the test score of the agents' own models, if the metrics have one."""
    for name in name_leading_scores("local_test"):
        if name in metrics:
            return name
    return None
