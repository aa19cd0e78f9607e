"""An oracle and a mixer whose answers are known exactly, for testing parts without the engine."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch

from dsbo_node.algorithms.base import Context
from dsbo_node.algorithms.parts.power_iteration import PenaltyPoint
from dsbo_node.problems.variable_layout import VariableLayout


class QuadraticOracle:
    """Each agent's lower loss is ½ yᵀ H y, with its own H. All agents have the same features."""

    samples_floats = False

    def __init__(self, hessians, features=None, stiffness=None):
        self.hessians = hessians
        self.feature_count = 0 if features is None else features.shape[1]
        self.calls = 0
        self.prior_pull = None
        self._features = features
        self._stiffness = stiffness or {}

    def draw(self):
        return None

    def only_for(self, active):
        return nullcontext()

    def penalty_gradients(self, x, theta, alpha, batch):
        self.calls += 1
        return torch.zeros_like(x), theta @ self.hessians

    def stiffness(self, x):
        return self._stiffness

    def features(self, rows, fewest_rows):
        return [self._features[:rows].expand(len(self.hessians), -1, -1)]


class Agreements:
    def agree(self, values, reduction):
        return {"sum": torch.sum, "max": torch.amax}[reduction](values, 0)


def layout_of(**variables):
    return VariableLayout("y", variables, train_rows=0, device="cpu")


def context_of(oracle, y=None, x=None, **changes):
    """Return the context of a static graph. By default y is one vector and x one number."""
    agents, size, _ = oracle.hessians.shape
    fields = {
        "oracle": oracle,
        "mixer": Agreements(),
        "x_layout": x or layout_of(x=torch.zeros(1)),
        "y_layout": y or layout_of(w=torch.zeros(size)),
        "agents": agents,
        "graph_schedule": SimpleNamespace(is_static_undirected=True),
        "spectrum": SimpleNamespace(second=0.0, smallest=0.0),
        "horizon": 100,
        "random": torch.Generator(),
        "hops": 2,
        "is_compressed": False,
        "is_lossy": False,
        "exchange_cost": 0.0,
        "alpha": 10.0,
        "pooling_alpha": None,
        "stragglers": None,
    }
    return Context(**fields | changes)


def diagonal_oracle(*eigenvalues, **options):
    """Return an oracle with an agent for each list of eigenvalues."""
    return QuadraticOracle(torch.diag_embed(torch.tensor(eigenvalues)), **options)


def point_for(oracle):
    agents, size, _ = oracle.hessians.shape
    return PenaltyPoint(torch.zeros(agents, 1), torch.ones(agents, 2, size), alpha=10.0)


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def as_matrix(transform, size):
    """Return the matrix of a linear transform of one agent's gradients."""
    return transform(torch.eye(size)[None].clone())[0]


def spread_on_a_path(gossip):
    """Do to a gossip what one exchange on a path does."""
    padded = torch.cat([gossip.values[:1], gossip.values, gossip.values[-1:]])
    gossip.values = padded.unfold(0, 3, 1).amax(2)
    gossip.hops_left -= 1
