"""How a site's labels go wrong: a model of that for classes, and one for numbers.

Each gives the loss of a label that may be wrong, and at the end reviews a site's rows. The upper
level moves x only as far as the model gains by it. So a review first refits the site's noise to
its own rows, by expectation-maximisation under the finished model.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from dsbo_node.problems.label_accounts import REFITS, USUAL_RATE, likeliest_account
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import Named, Variable
from dsbo_node.problems.supervised import Review
from dsbo_node.problems.task import as_logits
from dsbo_node.summaries.rows import RowCounts

CONFUSION_PULL, OUTLIER_PULL = 20.0, 0.1  # for one validation row
LIKELIHOOD = 0.3  # at 2, a network learns a site's flips as if they were right
BOLD_SCALE, CAREFUL_SCALE = 0.6, 0.2


class Confusion:
    """T[a, b] is the chance that class a is labelled b. x holds its logits, at each site."""

    def __init__(self, row_counts: RowCounts, features: int, is_linear: bool) -> None:
        self._classes = classes = len(row_counts.by_class)
        # Mistakes explain at most a third of a label's rows, or a rare class would vanish.
        shares = (torch.tensor(row_counts.by_class) + 1) / (sum(row_counts.by_class) + 1)
        mistakes = (shares / 3).clamp_max(USUAL_RATE / (classes - 1))
        start = (mistakes + torch.eye(classes) * (1 - mistakes.sum())).log()
        # A free T drifts to where labels say nothing, which lets y fit the trusted rows. That is
        # the easier, and the hypergradient the noisier, the more features each of them has.
        val_rows = max(row_counts.val, 1)
        pull = CONFUSION_PULL * (features / val_rows) / val_rows / classes**2
        scale = BOLD_SCALE if is_linear and features < val_rows else CAREFUL_SCALE
        self.variables = {"confusion": Variable(start, local=True, bounds=(-25, 10), scale=scale)}
        self.priors = {"confusion": Prior(pull, LIKELIHOOD)}

    def losses(self, x: Named, scores: Tensor, labels: Tensor) -> Tensor:
        given_class = x["confusion"].log_softmax(1).T[labels]
        return -(as_logits(scores).log_softmax(1) + given_class).logsumexp(1)

    def review(self, x: Named, scores: Tensor, labels: Tensor, val_loss: float) -> Review:
        beliefs = as_logits(scores).double().log_softmax(1)
        account = likeliest_account(beliefs, labels, x["confusion"].double().softmax(1))
        joint, is_label = account.joint, one_hot(labels, self._classes).bool()
        odds = joint.masked_fill(is_label, -math.inf).logsumexp(1) - joint[is_label]
        return Review(odds, joint.argmax(1), account.confusion)


class Outliers:
    """An error is normal with a narrow spread, or for a share of a site's rows with a broad one."""

    def __init__(self, row_counts: RowCounts) -> None:
        self.variables = {
            "log_spread": Variable(torch.full((), -0.5), bounds=(-4, 1)),
            "wrong_logit": Variable(torch.full((), -2.0), local=True, bounds=(-8, 8)),
            "log_broadening": Variable(torch.full((), 1.5), local=True, bounds=(0.5, 5)),
        }
        self.priors = dict.fromkeys(self.variables, Prior(OUTLIER_PULL / max(row_counts.val, 1)))

    def losses(self, x: Named, scores: Tensor, labels: Tensor) -> Tensor:
        """Scaled so that a small error costs what it does in least squares."""
        spread, broadening = x["log_spread"].exp(), x["log_broadening"]
        squares = ((scores[:, 0] - labels) / spread).square() / 2
        right = logsigmoid(-x["wrong_logit"]) - squares
        wrong = logsigmoid(x["wrong_logit"]) - squares / (2 * broadening).exp() - broadening
        return -torch.logaddexp(right, wrong) * spread.square()

    def review(self, x: Named, scores: Tensor, labels: Tensor, val_loss: float) -> Review:
        squares = (scores[:, 0] - labels).double().square()
        # Right labels stray no further than the validation rows' do.
        narrow = widest = max(2 * val_loss, 1e-12)
        share, broad = USUAL_RATE, max(float(squares.mean()), 9 * narrow)
        for _ in range(REFITS):
            odds = math.log(share / (1 - share) * math.sqrt(narrow / broad))
            suspicion = odds + squares * (1 / narrow - 1 / broad) / 2
            wrong = suspicion.sigmoid()
            count = float(wrong.sum())
            share = (count + 1) / (len(squares) + 10)
            narrow = min(
                (float((1 - wrong) @ squares) + widest) / (len(squares) - count + 1), widest
            )
            broad = max(float(wrong @ squares) / max(count, 1), 9 * narrow)
        return Review(suspicion, torch.where(suspicion > 0, scores[:, 0], labels))
