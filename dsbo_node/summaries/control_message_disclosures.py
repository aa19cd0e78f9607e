"""This module declares what the links' handshakes and the lifecycle's signals disclose.

They do not pass through a `Transport`, and none is computed from rows. A handshake carries the
run's settings. The signals say which round a site has reached, who the members are, what its
folder holds (see `inventory`), and that it has failed.
"""

from dsbo_node.config.run import Run
from dsbo_node.summaries.disclosure import Disclosure, Topic

SETTINGS = Disclosure.public(
    Topic.SETTINGS,
    "the run file's settings, the variables' shapes, and checksums of code and pretrained networks",
)
PROGRESS = Disclosure.public(Topic.PROGRESS, "rounds, checkpoints held, members, and bytes sent")
ERRORS = Disclosure(
    Topic.ERRORS,
    plain="the kind of a failure, and its cause only where that is made of the above",
    private="that the site has failed",
)

SIGNAL_DISCLOSURES = (SETTINGS, PROGRESS, ERRORS)


def find_fixed_failure_notice(run: Run) -> str | None:
    """Return the text that stands for every failure of code that reads rows, if the run has one.

    Under `privacy`, even an error's summary or its kind might tell of a row.
    """
    if run.privacy is None:
        return None
    return "it has failed; under privacy, only its own log has the cause"
