"""An algorithm is given these parameters where it may not measure the problem itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PresetStepParameters:
    """These parameters set the steps of a run whose gradients are noisy, bounded and rationed.

    An algorithm that is given them calls the oracle exactly once for each of its steps. It does
    not probe the curvature, and it does not look at the features.

    Attributes:
        curvature: The largest curvature L of the lower loss, without the problem's `stiffness`.
        longest_step: The longest step of y and z that the gradients' noise allows.
        local_steps: The steps in a round of `dsgda-local`, unless the run file gives them.
        alpha: The penalty weight α, unless the run file gives it.
    """

    curvature: float
    longest_step: float
    local_steps: int
    alpha: float
