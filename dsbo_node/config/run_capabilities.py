"""Features are the things in a run that not every method or problem can cope with.

Each method declares the features that it supports in `config/algorithms.py`, and each problem in
`config/problem.py`. The table in `config/compatibility.py` checks a run against both.
"""

from enum import Enum, auto


class RunCapability(Enum):
    """A feature is something that a run uses, and that a compatibility rule speaks of."""

    # These say how the agents mix. Every method copes with lost messages, except that they
    # unbalance the weights of a directed graph.
    DIRECTED_GRAPH = auto()
    DIRECTED_OR_CHANGING_GRAPH = auto()  # The weights are not one symmetric W.
    UNBALANCED_WEIGHTS = auto()  # Some exchanges are not doubly stochastic.
    COMPRESSION = auto()
    SPARSIFICATION = auto()  # The compression sends only some entries of each vector.
    MEMBERSHIP_CHANGES = auto()
    LOSSY_LINKS = auto()
    AVAILABILITY_PATTERNS = auto()
    SEVERAL_CONSENSUS_STEPS = auto()
    SECURE_AGGREGATION = auto()  # Each exchange is the masked mean of all members.

    # These say how gradients are taken.
    PRIVACY = auto()  # Rows' gradients are clipped, and their sums are noised.
    INDEPENDENT_BATCHES = auto()
    TRUE_HYPERGRADIENT = auto()
    MIXED_PRECISION = auto()
    DOUBLE_PRECISION = auto()

    # These describe the rows.
    EVENT_RATES = auto()  # The task is counts or survival.
    SOURCES = auto()  # Each row is marked with the source that it came from.
    SPARSE_ROWS = auto()
    SPLIT_BY_TIME = auto()  # A row's split depends on the other rows' times.
    TABLE = auto()
    TEXT = auto()
    TEXT_OR_IMAGE_FILES = auto()
    UNSCALED_COLUMNS = auto()

    # These describe the model.
    ADDITIVE_MODEL = auto()  # Site effects make a linear model such a model too.
    CONVOLUTIONAL_MODEL = auto()
    NETWORK_MODEL = auto()  # The model is neither linear nor made of curves.
    PRETRAINED_MODEL = auto()
    SITE_EFFECTS = auto()
    INIT_FROM = auto()
