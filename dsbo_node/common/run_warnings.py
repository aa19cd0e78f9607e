"""This module lists the warnings that a run can give, and says who may read each of them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto


class WarningKind(StrEnum):
    """Each kind is given at one place in the code. It stays at its site unless `SHARED` has it."""

    # These arise while the rows are read and the run is set up.
    HOW_A_FILE_WAS_READ = auto()
    EMPTY_COLUMNS = auto()
    IDENTIFIER_COLUMNS = auto()
    FEW_FILLED_CELLS = auto()
    FEW_VALIDATION_ROWS = auto()
    RARE_LEVELS = auto()
    RARE_INDICES = auto()
    UNSEEN_LEVELS = auto()
    DOUBTFUL_CLASSES = auto()
    WILD_CELLS = auto()
    HIDDEN_SCALES = auto()
    HIDDEN_LEVELS = auto()
    NO_TRUSTED_ROWS = auto()
    PARTLY_TRUSTED_GROUPS = auto()
    OTHER_HELD_OUT_ROWS = auto()
    LOCAL_VARIABLE_RESET = auto()
    BATCH_NORM_PINNED = auto()

    # These arise during the rounds.
    NO_VMAP = auto()
    UNDEFINED_METRIC = auto()
    NOISY_STOP_METRIC = auto()
    NO_TRUE_HYPERGRADIENT = auto()
    BUDGET_ENDS_EARLY = auto()

    # These arise when a run resumes or recovers.
    DAMAGED_CHECKPOINT = auto()
    OTHER_NUMERICS = auto()
    ROUNDS_REPEATED = auto()
    EVALUATIONS_LOST = auto()
    NEWER_RESULT_KEPT = auto()
    WAITING = auto()
    NODE_LOST = auto()
    STORE_FAILED = auto()

    # These are about the model that the run leaves.
    NO_BETTER_THAN_TRIVIAL = auto()
    OVERFITTED_VALIDATION = auto()
    X_HELD_BACK = auto()
    FAR_FROM_CONVERGED = auto()
    STALLED = auto()
    ALWAYS_AWAY = auto()
    EMPTY_ROUNDS = auto()
    WORSE_THAN_CHANCE = auto()
    BASELINE_FAILED = auto()

    # These arise when a stored model is applied to a file.
    UNUSABLE_CELLS = auto()
    FITTED_ROWS_SCORED = auto()


_FROM_POOLED_SCORES = (
    WarningKind.NO_BETTER_THAN_TRIVIAL,
    WarningKind.OVERFITTED_VALIDATION,
    WarningKind.X_HELD_BACK,
    WarningKind.FAR_FROM_CONVERGED,
    WarningKind.STALLED,
    WarningKind.ALWAYS_AWAY,
    WarningKind.EMPTY_ROUNDS,
)

# The messages of these kinds are made only of settings, and of what the sites tell each other.
SHARED = frozenset(
    {
        WarningKind.EMPTY_COLUMNS,
        WarningKind.IDENTIFIER_COLUMNS,
        WarningKind.DOUBTFUL_CLASSES,
        WarningKind.HIDDEN_SCALES,
        WarningKind.HIDDEN_LEVELS,
        WarningKind.NO_TRUSTED_ROWS,
        WarningKind.OTHER_HELD_OUT_ROWS,
        WarningKind.BATCH_NORM_PINNED,
        WarningKind.UNDEFINED_METRIC,
        WarningKind.NOISY_STOP_METRIC,
        WarningKind.BUDGET_ENDS_EARLY,
        WarningKind.ROUNDS_REPEATED,
        WarningKind.EVALUATIONS_LOST,
        WarningKind.NEWER_RESULT_KEPT,
        WarningKind.WAITING,
        WarningKind.NODE_LOST,
        WarningKind.STORE_FAILED,
        WarningKind.BASELINE_FAILED,
        WarningKind.FITTED_ROWS_SCORED,
        *_FROM_POOLED_SCORES,
    }
)

# A run that goes on comes to another outcome, so it gives these again if they still hold.
ABOUT_THE_OUTCOME = frozenset(
    {
        *_FROM_POOLED_SCORES,
        WarningKind.WORSE_THAN_CHANCE,
        WarningKind.STORE_FAILED,
        WarningKind.BASELINE_FAILED,
    }
)

# These say what a command is doing just now. They are untrue afterwards, and so are not stored.
PASSING = frozenset({WarningKind.WAITING, WarningKind.NEWER_RESULT_KEPT})


@dataclass(frozen=True)
class RunWarning:
    """A run warning tells the user of something doubtful that does not stop the run.

    Attributes:
        kind: The kind, which decides who may read the warning and how long it is kept.
        message: The text for the user.
        site: The site whose rows it tells of, which matters where a process holds several.
    """

    kind: WarningKind
    message: str
    site: str | None = None

    def __str__(self) -> str:
        return self.message

    @property
    def is_shared(self) -> bool:
        return self.kind in SHARED

    @property
    def is_note(self) -> bool:
        """Whether it only records what the run has inferred, and so is shown as a note."""
        return self.kind == WarningKind.HOW_A_FILE_WAS_READ


Warn = Callable[[RunWarning], None]
